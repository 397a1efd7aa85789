#pragma once

#include <cstddef>
#include <optional>
#include <vector>

#include "backend/cpu/batch.h"
#include "backend/cpu/kernels.h"
#include "backend/cpu/kv_cache/kv_cache.h"
#include "backend/cpu/stages/rotary_table.h"
#include "backend/cpu/system/thread_pool.h"
#include "program/plan.h"

namespace unspool::cpu {

/// What the stages of one model share.
struct Machine {
  Machine(const Kernels& chosen, int threads, const Plan& plan, const CacheGroups& groups)
      : kernels(chosen), pool(threads), cache(plan, groups, chosen.panel_width) {}

  /// For each row, the pages of its sequence or its source that hold this layer.
  const std::vector<KeyRange>& own_keys(int layer) const {
    return cache.is_windowed(layer) ? batch.window_keys : batch.own_keys;
  }

  Kernels kernels;
  ThreadPool pool;
  /// The rows of the pass that is running: the encoder's, or the decoder's.
  Batch batch;
  RotaryTables rotary;
  /// Where each of the plan's values lies.
  std::vector<MatrixView> values;
  KvCache cache;
  /// Scratch memory for the stage that is running.
  float* scratch = nullptr;
  /// Room for the int8 inputs of the running product, if its weights are quantised.
  std::byte* quantised_input = nullptr;
};

/// The rows of a value that a stage makes.
struct RowRange {
  int count = 0;
  int width = 0;
  MatrixView output;
};

/// A stage of the plan, bound to its weights.
class Stage {
 public:
  virtual ~Stage() = default;

  virtual void run(Machine& machine, const RowRange& rows) = 0;
  /// How much of Machine::scratch a run needs.
  virtual std::size_t scratch_floats(int /*rows*/, int /*threads*/) const { return 0; }
};

/// The distance between the rows of a value.
inline std::ptrdiff_t stride_for(int width) {
  const int padded = round_up(width, kRowPadding);
  // Rows that lie a multiple of 4 KB apart compete for one set of the CPU cache.
  return padded % 512 == 0 ? padded + kRowPadding : padded;
}

inline float* head_in(float* row, const AttentionShape& shape, int head) {
  return row + std::ptrdiff_t{head} * shape.head_size;
}

/// The grain for a pass over rows of this width, below which handing work to another thread costs more than it saves.
inline int row_grain(int width) { return ceil_div(8192, width); }

/// Calls body(row, its output) for each row, on any thread.
template <class Body>
void for_each_row(Machine& machine, const RowRange& rows, const Body& body) {
  machine.pool.run(rows.count, row_grain(rows.width), [&](Share share) {
    for (int row = share.begin; row < share.end; ++row) body(row, rows.output.row(row));
  });
}

/// A row of a value, or null for no value.
inline const float* row_of(const Machine& machine, std::optional<ValueId> value, int row) {
  return value ? machine.values[*value].row(row) : nullptr;
}

}  // namespace unspool::cpu
