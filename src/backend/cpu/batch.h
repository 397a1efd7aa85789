#pragma once

#include <span>
#include <vector>

#include "backend/pooling.h"
#include "backend/step.h"
#include "program/program.h"

namespace unspool::cpu {

/// The keys that a row may attend to. Neighbouring rows that read the same KV cache pages have the same pointer.
struct KeyRange {
  const int* pages = nullptr;
  int end = 0;
};

/// A step's sources, spans or texts, laid out as rows. It points into them.
struct Batch {
  static Batch of(std::span<const Source> sources);
  /// No span may read its first token from a slot.
  static Batch of(std::span<const Span> spans);
  /// Each text takes the next of `pages`, as many as it needs.
  static Batch of(Texts texts, const int* pages, bool is_causal, int short_context);

  // One of each for every token.
  std::vector<TokenId> tokens;
  std::vector<int> positions;
  std::vector<KeyRange> own_keys;
  // These three are empty for the sources themselves.
  std::vector<KeyRange> window_keys;
  std::vector<KeyRange> source_keys;
  std::vector<bool> is_long;
  /// Empty where they are the positions.
  std::vector<int> position_ids;
  /// One for every pick, or each text's first row that is pooled.
  std::vector<int> picked_rows;
  std::span<const Span> spans;
  /// One for every span.
  std::vector<int> first_rows;
  Texts texts;
  /// As in Step.
  std::span<const float> inputs;
  std::span<float> outputs;

  int position_id(int row) const { return (position_ids.empty() ? positions : position_ids)[row]; }
  int count(Rows rows) const { return static_cast<int>(rows == Rows::kPicked ? picked_rows.size() : tokens.size()); }
};

}  // namespace unspool::cpu
