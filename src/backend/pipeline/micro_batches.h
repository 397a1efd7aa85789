#pragma once

#include <vector>

#include "backend/step.h"

namespace unspool {

/// Tokens [begin, end) of one of a step's spans.
struct SpanRange {
  int span = 0;
  int begin = 0;
  int end = 0;
};

/// Consecutive tokens of a step.
struct MicroBatch {
  std::vector<SpanRange> ranges;
  /// How many of the step's tokens come before it, and how many it has.
  int first_row = 0;
  int rows = 0;
};

/// Cuts a step into about equal batches of at least `least_rows` tokens, or into one. A span is cut only in prefill and
/// before its picks, and a search not at all, so the batches' choices follow each other as the step's do.
std::vector<MicroBatch> cut_into_micro_batches(const Step& step, int least_rows);

/// A step with only that batch's work. The first makes all the copies. Its inputs and outputs are left empty.
Step step_of(const Step& whole, const MicroBatch& batch);

}  // namespace unspool
