#pragma once

#include <span>
#include <string>
#include <vector>

#include "unspool/token.h"

namespace unspool {

/// A sequence as the KV cache knows it: its tokens, and what it holds of each cache group.
struct CachedSequence {
  /// For a sequence that cannot run ahead, since others have all the slots.
  static constexpr int kNoSlot = -1;

  /// A slot with its page tables and its state. A sequence that is no group has exactly one.
  struct Beam {
    int slot = kNoSlot;
    std::vector<int> pages;
    /// The entries of the pages that it has passed mean nothing.
    std::vector<int> window_pages;
    int state = 0;
  };

  /// A copy of the recurrent state as it is after the first `length` tokens.
  struct Snapshot {
    int length = 0;
    int state = 0;
  };

  std::string cache_scope;
  std::vector<TokenId> tokens;
  int prompt_length = 0;
  int max_length = 0;
  int source_length = 0;
  /// How many sequences it will be after its prompt.
  int width = 1;
  /// Whether it is computed as longer than the short context. That changes only while it holds nothing.
  bool is_long = false;
  /// Whether the pages after its prompt enter the prefix cache too.
  bool caches_output = false;
  /// Positions below this are in the KV cache once the planned steps have run.
  int computed = 0;
  /// The most that `computed` has been.
  int reached = 0;
  /// The first position whose token no planned step scores or chooses. Only a group's replay asks twice.
  int next_pick = 0;
  /// Tokens that the prefix cache has supplied since its last chunk.
  int reused = 0;

  // Only KvCache changes the rest, but for the slots.
  std::vector<Beam> beams;
  std::vector<int> source_pages;
  /// How many of its first pages are in the prefix cache.
  int cached_pages = 0;
  /// How many window pages it has given back or skipped.
  int passed_pages = 0;
  /// What it has yet to take. Only a group takes its full pages late.
  int promised_pages = 0;
  int promised_window_pages = 0;
  /// One for each fork to come.
  std::vector<int> fork_states;
  /// Those of its last chunk: for the prefix cache within the prompt, and for a draft after it.
  std::vector<Snapshot> snapshots;
  /// The lengths at which its prompt parts from those that run beside it, and from those of the prefix cache.
  std::vector<int> partings;
  int branch = 0;

  int known() const { return static_cast<int>(tokens.size()); }
  int beam_count() const { return static_cast<int>(beams.size()); }
  bool is_group() const { return beams.size() > 1; }
  /// How many beams write its next position. Prefill runs in the first.
  int writers() const { return computed < prompt_length ? 1 : beam_count(); }
};

}  // namespace unspool
