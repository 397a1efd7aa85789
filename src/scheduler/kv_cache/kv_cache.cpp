#include "scheduler/kv_cache/kv_cache.h"

#include <algorithm>
#include <cassert>
#include <utility>

namespace unspool {

KvCache::KvCache(const Limits& limits)
    : limits_(limits),
      pages_(limits.size.pages, limits.ready_pages),
      window_(limits.size.window_pages, 0),
      states_(limits.size.states, limits.ready_states) {}

std::int64_t KvCache::most_pages(const Extent& extent, int page_tokens) {
  const std::int64_t shared = std::min(extent.prompt_length, extent.max_length - 1) / page_tokens;
  const std::int64_t own = ceil_div(extent.max_length - 1, page_tokens) - shared;
  return ceil_div(extent.source_length, page_tokens) + shared + own * extent.beams;
}

KvCache::Extent KvCache::extent_of(const CachedSequence& sequence) {
  return {sequence.prompt_length, sequence.max_length, sequence.source_length, sequence.beam_count()};
}

// Those that it takes or is promised at its start.
int KvCache::first_pages_of(const CachedSequence& sequence) const {
  if (sequence.is_group()) return static_cast<int>(most_pages(extent_of(sequence), limits_.page_tokens));
  return pages_for(sequence.known()) + pages_for(sequence.source_length);
}

CacheRoom KvCache::lacking_to_start(const CachedSequence& sequence, bool borrows) const {
  const std::vector<int> prefix = find_prefix(sequence).pages;
  const auto held_by_others = std::ranges::count_if(prefix, [&](int page) { return pages_.held(page); });
  const CacheRoom needed{.pages = first_pages_of(sequence) - static_cast<int>(held_by_others),
                         .window_pages = window_pages_to_start(sequence, prefix, borrows),
                         .states = has_states() ? sequence.width * sequence.beam_count() : 0};
  return needed - (borrows ? free_room() : unpromised());
}

// How many of the beams that write the next position have no page of their own for it.
int KvCache::unowned_pages(const CachedSequence& sequence, const PagePool& pool, std::vector<int> Beam::*table) const {
  const std::size_t index = sequence.computed / limits_.page_tokens;
  const auto lacks_page = [&](const Beam& beam) {
    return index >= (beam.*table).size() || (!sequence.is_group() && pool.shared((beam.*table)[index]));
  };
  return static_cast<int>(std::ranges::count_if(std::span(sequence.beams).first(sequence.writers()), lacks_page));
}

CacheRoom KvCache::lacking_to_step(const CachedSequence& sequence, bool borrows) const {
  CacheRoom open = free_room();
  if (!borrows && !sequence.is_group()) open = open - CacheRoom{promised_.pages, window_pages_of_groups_};
  const int pages = unowned_pages(sequence, pages_, &Beam::pages);
  const int window_pages = has_window() ? unowned_pages(sequence, window_, &Beam::window_pages) : 0;
  return {.pages = pages > 0 ? pages - open.pages : 0,
          .window_pages = window_pages > 0 ? window_pages - open.window_pages : 0};
}

CacheRoom KvCache::growth_of(const CachedSequence& sequence) const {
  if (sequence.is_group() || std::ssize(sequence.beams.front().pages) >= pages_for(sequence.max_length - 1)) return {};
  return {.pages = 1, .window_pages = window_may_grow(sequence) ? 1 : 0};
}

CacheRoom KvCache::freed_by(const CachedSequence& sequence, bool borrows) const {
  const std::size_t pages = sequence.source_pages.size() + sequence.beams.size() * sequence.beams.front().pages.size();
  const std::size_t states = sequence.beams.size() + sequence.fork_states.size() + sequence.snapshots.size();
  const CacheRoom held{static_cast<int>(pages), listed_window_pages(sequence), static_cast<int>(states)};
  return borrows ? held : held + CacheRoom{sequence.promised_pages, sequence.promised_window_pages};
}

void KvCache::start(CachedSequence& sequence) {
  // The prefix is secured first, since taking a page may evict.
  const Match match = find_prefix(sequence);
  skip_prefix(sequence, match);
  take_states(sequence, match.pages.empty() ? kNoPage : prefixes_.node(match.pages.back()).snapshot);
  if (sequence.is_group()) sequence.promised_pages = first_pages_of(sequence) - sequence.cached_pages;
  promised_.pages += sequence.promised_pages;

  while (std::ssize(sequence.source_pages) < pages_for(sequence.source_length)) {
    sequence.source_pages.push_back(take_page(sequence));
  }
  std::vector<int>& first = sequence.beams.front().pages;
  while (std::ssize(first) < pages_for(sequence.known())) first.push_back(take_page(sequence));
  for (Beam& beam : std::span(sequence.beams).subspan(1)) {
    beam.pages.assign(first.begin(), first.begin() + sequence.prompt_length / limits_.page_tokens);
    for (const int page : beam.pages) pages_.share(page);
  }
  renew_window_promise(sequence);
}

void KvCache::settle(CachedSequence& sequence) {
  enter_pages(sequence);
  enter_snapshots(sequence);
  pass_window_pages(sequence);
}

int KvCache::take_page(CachedSequence& sequence) {
  if (sequence.is_group()) {
    assert(sequence.promised_pages > 0);
    --sequence.promised_pages;
    --promised_.pages;
  }
  return allocate(pages_);
}

void KvCache::unshare(PagePool& pool, int& page, std::vector<Copy>& copies) {
  if (!pool.shared(page)) return;
  copies.push_back({.from = page, .to = allocate(pool)});
  pool.release(std::exchange(page, copies.back().to));
}

// A chunk's later full pages are the sequence's own since its start, and so is all of a group's prompt.
int KvCache::extend(CachedSequence& sequence, int end) {
  const std::size_t index = sequence.computed / limits_.page_tokens;
  for (Beam& beam : std::span(sequence.beams).first(sequence.writers())) {
    if (index == beam.pages.size()) beam.pages.push_back(take_page(sequence));
    if (!sequence.is_group()) unshare(pages_, beam.pages[index], copies_.pages);
  }
  if (has_window()) end = extend_window(sequence, end);
  take_snapshots(sequence, end);
  return end;
}

int KvCache::extend_by_draft(CachedSequence& sequence, int count, int kept_pages) {
  Beam& beam = sequence.beams.front();
  const auto grow = [&](std::vector<int>& table, PagePool& pool, int promised) {
    const auto room = [&] { return static_cast<int>(table.size()) * limits_.page_tokens - sequence.computed; };
    while (room() < count && pool.has_empty_page() && pool.free_pages() - promised > kept_pages) {
      table.push_back(allocate(pool));
    }
    count = std::min(count, room());
  };
  grow(beam.pages, pages_, promised_.pages);
  if (has_window()) grow(beam.window_pages, window_, promised_.window_pages);
  if (has_states()) count = take_draft_snapshots(sequence, count);
  if (count == 0) trim_draft(sequence);
  return count;
}

void KvCache::trim_draft(CachedSequence& sequence) {
  Beam& beam = sequence.beams.front();
  const auto trim = [&](std::vector<int>& table, PagePool& pool) {
    for (; std::ssize(table) > pages_for(sequence.computed); table.pop_back()) pool.release(table.back());
  };
  trim(beam.pages, pages_);
  trim(beam.window_pages, window_);
  for (CachedSequence::Snapshot& snapshot : sequence.snapshots) {
    if (snapshot.length == sequence.computed) std::swap(snapshot.state, beam.state);
  }
  drop_draft_snapshots(sequence);
}

void KvCache::fork(CachedSequence& parent, CachedSequence& child) {
  Beam& beam = child.beams.front();
  for (const int page : beam.pages) pages_.share(page);
  for (const int page : child.source_pages) pages_.share(page);
  for (const int page : std::span(beam.window_pages).subspan(child.passed_pages)) window_.share(page);
  child.promised_window_pages = 0;
  if (!has_states()) return;
  child.fork_states.clear();
  copies_.states.push_back({.from = beam.state, .to = parent.fork_states.back()});
  beam.state = parent.fork_states.back();
  parent.fork_states.pop_back();
}

void KvCache::give_up(CachedSequence& sequence) {
  settle(sequence);
  promised_.pages -= std::exchange(sequence.promised_pages, 0);
  set_window_promise(sequence, 0);
  give_up_window_pages(sequence);
  drop_draft_snapshots(sequence);
  drop_fork_states(sequence);
  const auto release = [&](std::vector<int>& pages) {
    // From the end, so that the prefix cache evicts in that order.
    for (; !pages.empty(); pages.pop_back()) pages_.release(pages.back());
  };
  for (Beam& beam : sequence.beams) {
    release(beam.pages);
    if (has_states()) states_.release(beam.state);
  }
  release(sequence.source_pages);
  sequence.computed = 0;
  sequence.cached_pages = 0;
  sequence.partings.clear();
}

void KvCache::take_copies(Copies& copies) { copies = std::exchange(copies_, {}); }

}  // namespace unspool
