// The use of the prefix cache. Only full pages enter it, since nothing writes to those again. Pages of generated
// tokens stay out unless a sequence asks: where decode sums in another order than prefill, reusing them changes bits.

#include <algorithm>
#include <utility>

#include "scheduler/kv_cache/kv_cache.h"

namespace unspool {

// With an encoder nothing is cached, since the decoder's keys and values depend on the source.
int KvCache::cacheable_pages(const CachedSequence& sequence) const {
  const int tokens = sequence.caches_output ? sequence.known() : sequence.prompt_length;
  return limits_.prefix_cache && sequence.source_length == 0 ? tokens / limits_.page_tokens : 0;
}

// Logits are not cached, so a token that a pick follows is computed, and the prompt's last in any case.
int KvCache::skippable_pages(const CachedSequence& sequence) const {
  const int tokens = std::min(sequence.prompt_length, sequence.next_pick) - 1;
  return std::min(cacheable_pages(sequence), tokens / limits_.page_tokens);
}

std::span<const TokenId> KvCache::tokens_of_page(const CachedSequence& sequence, int index) const {
  const auto size = static_cast<std::size_t>(limits_.page_tokens);
  return std::span(sequence.tokens).subspan(index * size, size);
}

int KvCache::last_cached_page(const CachedSequence& sequence) {
  if (sequence.cached_pages == 0) return PrefixCache::root(sequence.is_long);
  return sequence.beams.front().pages[sequence.cached_pages - 1];
}

KvCache::Match KvCache::find_prefix(const CachedSequence& sequence) const {
  Match match;
  std::size_t usable = 0;
  // The window pages from here on are all there. A settled sequence holds those of its cached pages that it still
  // reads.
  int unbroken_from = 0;
  for (int index = sequence.cached_pages; index < skippable_pages(sequence); ++index) {
    const int previous = match.pages.empty() ? last_cached_page(sequence) : match.pages.back();
    const std::optional<int> page = prefixes_.find(sequence.cache_scope, previous, tokens_of_page(sequence, index));
    if (!page) break;
    match.pages.push_back(*page);
    match.branch = (index + 1) * limits_.page_tokens;
    const PrefixCache::Node& node = prefixes_.node(*page);
    if (has_window() && node.window_page == kNoPage) unbroken_from = index + 1;
    if (unbroken_from <= first_window_page(match.branch) && (!has_states() || node.snapshot != kNoPage)) {
      usable = match.pages.size();
    }
  }
  match.pages.resize(usable);
  return match;
}

// Any full page of its own is freed for the one that it gets, so those never become fewer. The caller sees to the
// state.
void KvCache::skip_prefix(CachedSequence& sequence, const Match& match) {
  sequence.branch = match.branch;
  if (match.pages.empty()) return;
  Beam& first = sequence.beams.front();
  const bool is_starting = first.pages.empty();
  for (const int page : match.pages) {
    const int index = sequence.cached_pages++;
    for (Beam& beam : std::span(sequence.beams).first(is_starting ? 1 : sequence.beams.size())) {
      pages_.share(page);
      if (is_starting) {
        beam.pages.push_back(page);
      } else {
        pages_.release(std::exchange(beam.pages[index], page));
      }
    }
  }
  sequence.computed = sequence.cached_pages * limits_.page_tokens;
  sequence.reused += std::max(0, sequence.computed - sequence.reached);
  sequence.reached = std::max(sequence.reached, sequence.computed);
  if (!has_window()) return;

  give_up_window_pages(sequence);
  sequence.passed_pages = first_window_page(sequence.computed);
  first.window_pages.resize(sequence.passed_pages);
  for (int index = sequence.passed_pages; index < sequence.cached_pages; ++index) {
    window_.share(first.window_pages.emplace_back(prefixes_.node(first.pages[index]).window_page));
  }
}

void KvCache::catch_up(CachedSequence& sequence) {
  const Match match = find_prefix(sequence);
  skip_prefix(sequence, match);
  if (match.pages.empty()) return;
  if (has_states()) restore(sequence, prefixes_.node(match.pages.back()).snapshot);
  renew_window_promise(sequence);
}

// Enters the pages that the sequence has filled, or trades them for those that the prefix cache has already.
void KvCache::enter_pages(CachedSequence& sequence) {
  const int filled = std::min(cacheable_pages(sequence), sequence.computed / limits_.page_tokens);
  const auto trade = [](PagePool& pool, int& own, int cached) {
    pool.share(cached);
    pool.release(std::exchange(own, cached));
  };
  Beam& first = sequence.beams.front();
  for (int& index = sequence.cached_pages; index < filled; ++index) {
    const std::span<const TokenId> tokens = tokens_of_page(sequence, index);
    if (const std::optional<int> page = prefixes_.find(sequence.cache_scope, last_cached_page(sequence), tokens)) {
      for (Beam& beam : sequence.beams) trade(pages_, beam.pages[index], *page);
    } else {
      prefixes_.insert(sequence.cache_scope, last_cached_page(sequence), tokens, first.pages[index]);
      pages_.keep(first.pages[index], first.pages[index]);
    }
    if (!has_window()) continue;
    if (int& window_page = prefixes_.node(first.pages[index]).window_page; window_page != kNoPage) {
      trade(window_, first.window_pages[index], window_page);
    } else {
      window_page = first.window_pages[index];
      window_.keep(window_page, first.pages[index]);
    }
  }
}

bool KvCache::can_wait_for(const CachedSequence& sequence, const CachedSequence& other) const {
  if (has_states()) return will_snapshot_for(sequence, other);
  const int index = sequence.cached_pages;
  return index < skippable_pages(sequence) && index < cacheable_pages(other) &&
         last_cached_page(sequence) == last_cached_page(other) && sequence.cache_scope == other.cache_scope &&
         std::ranges::equal(tokens_of_page(sequence, index), tokens_of_page(other, index));
}

int KvCache::allocate(PagePool& pool) {
  if (!pool.has_empty_page()) evict(pool);
  const int page = pool.allocate();
  // So no window page is evicted for want of memory that the full group was granted.
  window_.set_ready(pages_.touched());
  return page;
}

// A full page takes along what the other groups keep with it.
void KvCache::evict(PagePool& pool) {
  const int page = pool.node_of(pool.oldest_idle());
  PrefixCache::Node& node = prefixes_.node(page);
  const auto drop = [&](PagePool& group, int& kept) {
    if (kept != kNoPage && (&pool == &group || &pool == &pages_)) group.forget(std::exchange(kept, kNoPage));
  };
  drop(window_, node.window_page);
  drop(states_, node.snapshot);
  if (&pool != &pages_) return;
  prefixes_.erase(page);
  pages_.forget(page);
}

}  // namespace unspool
