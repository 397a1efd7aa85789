#pragma once

#include <cstddef>
#include <functional>
#include <string>

#include "backend/backend.h"

namespace unspool {

/// What a back end knows before it allocates anything.
struct KvCacheBudget {
  /// For messages, such as "cpu" or "cuda:0".
  std::string device;
  /// What the device can give to weights, workspace and KV cache together.
  std::size_t available_bytes = 0;
  std::size_t weight_bytes = 0;
  std::size_t workspace_bytes = 0;
  int page_tokens = 0;
  /// One page's keys and values, for all layers.
  std::size_t page_bytes = 0;
  /// What the KV cache leaves of `available_bytes` for other programs, unless one context needs it or `memory` is set.
  std::size_t spare_bytes = 0;
  /// Each sequence then has a source too, which may be as long as the context.
  bool has_encoder = false;
  /// What `weight_bytes` would be with a quantisation, for the advice in errors. It may be empty.
  std::function<std::size_t(Quantisation)> quantised_weight_bytes;
};

/// Mixed into the errors of kv_cache_pages(), for a caller that may shorten the context.
struct KvCacheShortfall {
  /// The longest context that would fit, which may be 0.
  int fitting_context = 0;
};

/// How many pages the KV cache gets: enough for `max_batch` whole contexts, cut down to `cache_tokens`, to `memory` and
/// to what is available. Where one context does not fit it throws, with the numbers and the settings that would:
/// InputError if `memory` is the limit, and Error if the device is. With an encoder a context counts twice.
int kv_cache_pages(const KvCacheBudget& budget, const BackendOptions& options);

}  // namespace unspool
