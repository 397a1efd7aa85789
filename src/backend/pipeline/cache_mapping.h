#pragma once

// A pipeline's page is as long as the longest of its parts' pages. In another part it is several consecutive ones.

#include "backend/backend.h"
#include "backend/kv_cache_budget.h"

namespace unspool {

/// A part's budget, counted in the pipeline's pages.
KvCacheBudget in_pages_of(int page_tokens, KvCacheBudget budget);

/// The pipeline's KV cache, for a part whose pages are so many times shorter.
KvCacheSize in_shorter_pages(KvCacheSize size, int pieces);

/// Rewrites a step in a part's pages, and drops what is meant for cache groups that the part lacks. Every beam must be
/// its own parent.
void fit_to_cache(const Capacity& pipeline, const Capacity& part, Step& step);

}  // namespace unspool
