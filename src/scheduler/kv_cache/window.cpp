// A sequence's pages of the window group. Its share is what it needs between steps, which is promised at its start. A
// chunk may take any that are free beyond that, since the sequence then passes as many.

#include <algorithm>
#include <utility>

#include "scheduler/kv_cache/kv_cache.h"

namespace unspool {
namespace {

/// The most pages that one token reads: its window may start and end inside one.
int pages_in_window(int page_tokens, int window) { return window == 0 ? 0 : ceil_div(window - 1, page_tokens) + 1; }

}  // namespace

std::int64_t KvCache::most_window_pages(const Extent& extent, int page_tokens, int window) {
  const int most = pages_in_window(page_tokens, window);
  const int shared = std::min(extent.prompt_length, extent.max_length - 1) / page_tokens;
  const int own = std::min(most, ceil_div(extent.max_length - 1, page_tokens) - shared);
  return std::min(shared, most - own) + std::int64_t{own} * extent.beams;
}

int KvCache::first_window_page(int position) const {
  return std::max(0, position + 1 - limits_.window) / limits_.page_tokens;
}

int KvCache::window_share(const CachedSequence& sequence) const {
  if (!sequence.is_group()) {
    return std::min(pages_for(sequence.known()), pages_in_window(limits_.page_tokens, limits_.window));
  }
  return static_cast<int>(most_window_pages(extent_of(sequence), limits_.page_tokens, limits_.window));
}

// The first page that it has not passed when it has taken all that it was promised.
int KvCache::first_lasting_page(const CachedSequence& sequence) const {
  return first_window_page(sequence.is_group() ? sequence.max_length - 2 : sequence.known() - 1);
}

// The first beam holds the prompt's full pages for all.
int KvCache::listed_window_pages(const CachedSequence& sequence) const {
  const int first_own = std::max(sequence.passed_pages, sequence.prompt_length / limits_.page_tokens);
  const int own = std::max(0, static_cast<int>(sequence.beams.back().window_pages.size()) - first_own);
  return static_cast<int>(sequence.beams.front().window_pages.size()) - sequence.passed_pages +
         own * (sequence.beam_count() - 1);
}

bool KvCache::overdraws(const CachedSequence& sequence) const {
  return has_window() && sequence.computed > 0 && first_window_page(sequence.computed) > sequence.passed_pages &&
         listed_window_pages(sequence) > window_share(sequence);
}

bool KvCache::window_may_grow(const CachedSequence& sequence) const {
  return listed_window_pages(sequence) + sequence.promised_window_pages <
         pages_in_window(limits_.page_tokens, limits_.window);
}

int KvCache::window_pages_to_start(const CachedSequence& sequence, std::span<const int> prefix, bool borrows) const {
  if (!has_window()) return 0;
  const int hit = static_cast<int>(prefix.size());
  // With its share alone, a long prompt would advance a page a step.
  int at_once = window_share(sequence) + (borrows ? 0 : pages_for(limits_.chunk_tokens));
  int in_all = first_pages_of(sequence) - hit;
  for (int index = first_window_page(hit * limits_.page_tokens); index < hit; ++index) {
    if (!window_.held(prefixes_.node(prefix[index]).window_page)) {
      ++in_all;
    } else if (index >= first_lasting_page(sequence)) {
      --at_once;
    }
  }
  return std::min({at_once, in_all, limits_.size.window_pages});
}

void KvCache::renew_window_promise(CachedSequence& sequence) {
  if (!has_window()) return;
  const Beam& first = sequence.beams.front();
  const int in_all = sequence.promised_pages + static_cast<int>(first.pages.size() - first.window_pages.size());
  int at_once = window_share(sequence) - listed_window_pages(sequence);
  // Passing a page that another holds frees none.
  const int end = std::min(sequence.cached_pages, first_lasting_page(sequence));
  for (int index = sequence.passed_pages; index < end; ++index) {
    if (window_.shared(first.window_pages[index])) ++at_once;
  }
  set_window_promise(sequence, std::max(0, std::min(at_once, in_all)));
}

void KvCache::set_window_promise(CachedSequence& sequence, int pages) {
  const int more = pages - std::exchange(sequence.promised_window_pages, pages);
  promised_.window_pages += more;
  if (sequence.is_group()) window_pages_of_groups_ += more;
}

int KvCache::extend_window(CachedSequence& sequence, int end) {
  const int index = sequence.computed / limits_.page_tokens;
  std::vector<int>& first = sequence.beams.front().window_pages;
  for (Beam& beam : std::span(sequence.beams).first(sequence.writers())) {
    std::vector<int>& table = beam.window_pages;
    if (std::ssize(table) < index) table.assign(first.begin(), first.begin() + index);  // A beam's first step.
    if (std::ssize(table) == index) table.push_back(allocate(window_));
    if (!sequence.is_group()) unshare(window_, table[index], copies_.window_pages);
  }
  while (std::ssize(first) < pages_for(end) && window_.free_pages() > 0) first.push_back(allocate(window_));
  renew_window_promise(sequence);
  return std::min(end, static_cast<int>(first.size()) * limits_.page_tokens);
}

// A beam may read another's page, so all pass an index together.
void KvCache::release_window_page(CachedSequence& sequence, int index) {
  const bool is_prompt = index < sequence.prompt_length / limits_.page_tokens;
  for (const Beam& beam : std::span(sequence.beams).first(is_prompt ? 1 : sequence.beams.size())) {
    if (index < std::ssize(beam.window_pages)) window_.release(beam.window_pages[index]);
  }
}

void KvCache::pass_window_pages(CachedSequence& sequence) {
  if (!has_window()) return;
  while (sequence.passed_pages < first_window_page(sequence.computed)) {
    release_window_page(sequence, sequence.passed_pages++);
  }
  renew_window_promise(sequence);
}

// From the end, so that the prefix cache evicts in that order.
void KvCache::give_up_window_pages(CachedSequence& sequence) {
  for (int index = static_cast<int>(sequence.beams.front().window_pages.size()); index-- > sequence.passed_pages;) {
    release_window_page(sequence, index);
  }
  for (Beam& beam : sequence.beams) beam.window_pages.clear();
  sequence.passed_pages = 0;
}

}  // namespace unspool
