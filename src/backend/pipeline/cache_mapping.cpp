#include "backend/pipeline/cache_mapping.h"

#include <utility>

namespace unspool {
namespace {

/// Entries before `first` may be anything.
void cut_pages(std::vector<int>& pages, int pieces, int first = 0) {
  std::vector<int> cut(pages.size() * pieces);
  for (int i = first * pieces; i < std::ssize(cut); ++i) cut[i] = pages[i / pieces] * pieces + i % pieces;
  pages = std::move(cut);
}

void cut_copies(std::vector<PageCopy>& copies, int pieces) {
  for (const auto [from, to] : std::exchange(copies, {})) {
    for (int i = 0; i < pieces; ++i) copies.push_back({from * pieces + i, to * pieces + i});
  }
}

}  // namespace

KvCacheBudget in_pages_of(int page_tokens, KvCacheBudget budget) {
  const int pieces = page_tokens / std::exchange(budget.page_tokens, page_tokens);
  budget.page_bytes *= pieces;
  budget.window_page_bytes *= pieces;
  return budget;
}

KvCacheSize in_shorter_pages(KvCacheSize size, int pieces) {
  size.pages *= pieces;
  size.window_pages *= pieces;
  return size;
}

void fit_to_cache(const Capacity& pipeline, const Capacity& part, Step& step) {
  if (part.window == 0) step.window_copies.clear();
  if (part.states == 0) {
    step.state_copies.clear();
    for (Span& span : step.spans) span.snapshots.clear();
  }
  // All that a beam has filled counts as the prompt's, so that the part takes its pages as they are listed.
  for (BeamStep& search : step.searches) {
    const Span& span = step.spans[search.first_span];
    search.shared_pages =
        (span.position + (search.is_first ? static_cast<int>(span.tokens.size()) : 0)) / part.page_tokens;
  }
  const int pieces = pipeline.page_tokens / part.page_tokens;
  if (pieces == 1) return;
  cut_copies(step.copies, pieces);
  cut_copies(step.window_copies, pieces);
  for (Span& span : step.spans) {
    cut_pages(span.pages, pieces);
    cut_pages(span.window_pages, pieces, pipeline.first_window_page(span.position));
  }
}

}  // namespace unspool
