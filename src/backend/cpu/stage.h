#pragma once

#include <cstddef>
#include <vector>

#include "backend/cpu/kernels.h"
#include "backend/cpu/rotary_table.h"
#include "backend/cpu/thread_pool.h"
#include "backend/step.h"
#include "program/plan.h"

namespace unspool::cpu {

/// A step's spans, laid out as rows.
struct Batch {
  // One of each for every token.
  std::vector<TokenId> tokens;
  std::vector<int> positions;
  std::vector<const Span*> spans;
  // One of each for every pick.
  std::vector<const Pick*> picks;
  std::vector<int> picked_rows;

  int count(Rows rows) const { return static_cast<int>(rows == Rows::kTokens ? tokens.size() : picks.size()); }
};

/// What the stages of one model share.
struct Machine {
  Machine(const Kernels& chosen, int threads) : kernels(chosen), pool(threads) {}

  Kernels kernels;
  ThreadPool pool;
  Batch batch;
  RotaryTable rotary;
  /// Where each of the plan's values lies.
  std::vector<MatrixView> values;
  /// A page holds the parts of all layers together, so that memory is touched only as pages come into use.
  float* cache = nullptr;
  std::size_t page_floats = 0;
  /// For the stage that is running.
  float* scratch = nullptr;
};

/// Consecutive rows of a value. The first goes to row 0 of `output`.
struct RowRange {
  int first = 0;
  int count = 0;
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
  // Rows that lie a multiple of 4 KB apart compete for one set of the cache.
  return padded % 512 == 0 ? padded + kRowPadding : padded;
}

/// The grain for a pass over rows of this width, below which handing work to another thread costs more than it saves.
inline int row_grain(int width) { return ceil_div(8192, width); }

}  // namespace unspool::cpu
