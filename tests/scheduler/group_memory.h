#pragma once

// What a device's window pages and recurrent states hold, and whose its full pages are.

#include <rapidcheck.h>

#include <functional>
#include <set>

#include "scheduler/scheduler.h"

namespace unspool {

/// Checks each read of a step against what was last written there.
class GroupMemory {
 public:
  /// What a sequence computes at each position.
  using Values = std::function<std::uint32_t(int)>;

  explicit GroupMemory(const Scheduler::Limits& limits)
      : limits_(limits),
        full_(limits.pages, Page(limits.page_tokens)),
        window_(limits.window_pages, Page(limits.page_tokens)),
        states_(limits.states) {}

  void begin(const Scheduler::Batch& batch) {
    for (const auto& [from, to] : batch.copies.pages) full_.at(to) = full_.at(from);
    for (const auto& [from, to] : batch.copies.window_pages) window_.at(to) = window_.at(from);
    for (const auto& [from, to] : batch.copies.states) states_.at(to) = states_.at(from);
    window_copies += static_cast<int>(batch.copies.window_pages.size());
    state_copies += static_cast<int>(batch.copies.states.size());
    check_spans_are_apart(batch);
  }

  /// Computes one beam's positions up to `end`.
  void run(const Scheduler::Chunk& chunk, const Scheduler::Beam& beam, int end, const std::string& scope,
           const Values& values) {
    const auto entry = [&](int position) { return Entry{values(position), position, chunk.is_long, scope}; };
    for (int i = 0; i < chunk.position; ++i) RC_ASSERT(cell(full_, beam.pages, i) == entry(i));
    for (int i = chunk.position; i < end; ++i) cell(full_, beam.pages, i) = entry(i);
    if (limits_.window > 0) {
      for (int i = first_seen(chunk); i < chunk.position; ++i)
        RC_ASSERT(cell(window_, beam.window_pages, i) == entry(i));
      for (int i = chunk.position; i < end; ++i) cell(window_, beam.window_pages, i) = entry(i);
    }
    if (limits_.states == 0) return;
    if (chunk.position > 0) RC_ASSERT(states_.at(beam.state) == entry(chunk.position - 1));
    states_.at(beam.state) = entry(end - 1);
    int last = chunk.position;
    for (const auto& [length, state] : chunk.snapshots) {
      RC_ASSERT(length > last && length <= end);
      states_.at(state) = entry(length - 1);
      last = length;
      if (!chunk.is_decode) prompt_snapshots.push_back(length);
    }
  }

  /// As a back end does when every beam continues the first.
  void spread_first_beam(const Scheduler::Chunk& chunk) {
    const Scheduler::Beam& first = chunk.beams.front();
    const int index = chunk.position / limits_.page_tokens;
    for (const Scheduler::Beam& beam : chunk.beams.subspan(1)) {
      full_.at(beam.pages.at(index)) = full_.at(first.pages.at(index));
      if (limits_.window > 0) window_.at(beam.window_pages.at(index)) = window_.at(first.window_pages.at(index));
      if (limits_.states > 0) states_.at(beam.state) = states_.at(first.state);
    }
  }

  int window_copies = 0;
  int state_copies = 0;
  /// The length of each.
  std::vector<int> prompt_snapshots;

 private:
  struct Entry {
    std::uint32_t value = 0;
    int position = -1;
    bool is_long = false;
    std::string scope;

    bool operator==(const Entry&) const = default;
  };
  using Page = std::vector<Entry>;

  Entry& cell(std::vector<Page>& pool, const std::vector<int>& table, int position) const {
    return pool.at(table.at(position / limits_.page_tokens)).at(position % limits_.page_tokens);
  }

  int first_seen(const Scheduler::Chunk& chunk) const { return std::max(0, chunk.position + 1 - limits_.window); }

  // A device runs the spans of a step side by side.
  void check_spans_are_apart(const Scheduler::Batch& batch) const {
    std::multiset<int> listed;
    std::vector<int> written;
    std::set<int> states;
    for (const Scheduler::Chunk& chunk : batch.chunks) {
      const int last = chunk.position + std::max(1, static_cast<int>(chunk.tokens.size() + chunk.draft.size())) - 1;
      for (const Scheduler::Beam& beam : chunk.is_decode ? chunk.beams : chunk.beams.first(1)) {
        if (limits_.states > 0) RC_ASSERT(states.insert(beam.state).second);
        if (limits_.window == 0) continue;
        for (int index = first_seen(chunk) / limits_.page_tokens; index <= last / limits_.page_tokens; ++index) {
          listed.insert(beam.window_pages.at(index));
          if (index >= chunk.position / limits_.page_tokens) written.push_back(beam.window_pages[index]);
        }
      }
      for (const auto& [length, state] : chunk.snapshots)
        RC_ASSERT(state < limits_.states && states.insert(state).second);
    }
    for (const int page : written) RC_ASSERT(listed.count(page) == 1U);
  }

  Scheduler::Limits limits_;
  std::vector<Page> full_, window_;
  std::vector<Entry> states_;
};

}  // namespace unspool
