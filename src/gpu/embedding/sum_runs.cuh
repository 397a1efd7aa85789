#pragma once

// The backward pass of the embedding bag, after the terms have been sorted by table row. A run is the terms of one row.

#include "gpu/embedding/bags.cuh"

namespace unspool::gpu::embedding {

inline constexpr int kChunkTerms = 32;
/// The row of a carry that holds nothing.
inline constexpr std::uint32_t kNoRow = ~0U;

enum class Use : std::uint8_t { kStore, kSgd, kAdaGrad, kAdam };

/// Where finished sums go.
struct Target {
  void* values;
  std::int64_t width;
  float* squares;
  float* means;
  float step_size;
  float epsilon;
  /// 1 - beta1 and 1 - beta2.
  float mean_rate;
  float square_rate;
};

struct Carries {
  std::uint32_t* rows;
  float* sums;
};

struct RunParams {
  const std::uint32_t* rows;
  /// Null in a list of carries, where term i is row i of `sources`.
  Terms terms;
  const float* sources;
  std::int64_t count;
  /// Null for a list of one chunk.
  Carries carries;
  Target target;
  const BagFaults* faults;
  /// The columns that each blockIdx.y takes.
  std::int64_t panel;
};

/// One strip of a row and of its state. Loading and applying are apart, so that several rows can be in flight.
template <class T, int kColumns, Use kUse>
struct RowUpdate {
  __device__ __forceinline__ void load(const Target& to, std::int64_t at) {
    if constexpr (kUse >= Use::kSgd) values = Stored<T, kColumns>::once(static_cast<const T*>(to.values) + at);
    if constexpr (kUse >= Use::kAdaGrad) squares = Stored<float, kColumns>::once(to.squares + at);
    if constexpr (kUse >= Use::kAdam) means = Stored<float, kColumns>::once(to.means + at);
  }

  __device__ __forceinline__ void apply(const Target& to, std::int64_t at, const Strip<kColumns>& gradient) const {
    Strip<kColumns> value = kUse == Use::kStore ? gradient : values.widened();
    [[maybe_unused]] Strip<kColumns> square = squares.widened();
    [[maybe_unused]] Strip<kColumns> mean = means.widened();
#pragma unroll
    for (int i = 0; i < kColumns; ++i) {
      [[maybe_unused]] float direction = gradient.at[i];
      if constexpr (kUse == Use::kAdaGrad) square.at[i] = fmaf(direction, direction, square.at[i]);
      if constexpr (kUse == Use::kAdam) {
        square.at[i] = fmaf(fmaf(direction, direction, -square.at[i]), to.square_rate, square.at[i]);
        direction = mean.at[i] = fmaf(direction - mean.at[i], to.mean_rate, mean.at[i]);
      }
      if constexpr (kUse >= Use::kAdaGrad) direction /= sqrtf(square.at[i]) + to.epsilon;
      if constexpr (kUse >= Use::kSgd) value.at[i] = fmaf(direction, -to.step_size, value.at[i]);
    }
    store_strip(static_cast<T*>(to.values) + at, value);
    if constexpr (kUse >= Use::kAdaGrad) store_strip(to.squares + at, square);
    if constexpr (kUse >= Use::kAdam) store_strip(to.means + at, mean);
  }

  Stored<T, kColumns> values;
  Stored<float, kColumns> squares;
  Stored<float, kColumns> means;
};

/// A segmented reduction: sums each run of terms, and stores the sum or applies it to the row with the optimiser. A
/// thread takes one strip of columns of one chunk of 32 terms, so the work is even whatever the runs' lengths. A run
/// that crosses a chunk's border leaves its partial sum in one of the chunk's two carries. The carries are a sorted
/// list again, a sixteenth as long, which the next launch takes. There are thus no barriers or atomics, and the order
/// of every sum is fixed. The memory bandwidth of gathering gradients and updating rows is the limit.
template <class T, int kColumns, Use kUse>
__global__ void __launch_bounds__(kThreads, 7) sum_runs_kernel(RunParams p) {
  constexpr int kInFlight = kUse >= Use::kAdaGrad ? 2 : 4;
  ptx::release_successor();
  ptx::await_predecessor();
  const std::int64_t width = p.target.width;
  const std::int64_t chunk = global_thread() * kColumns / p.panel;
  const std::int64_t column = global_thread() * kColumns - chunk * p.panel + blockIdx.y * p.panel;
  const std::int64_t first = chunk * kChunkTerms;
  if (first >= p.count || column >= width || any_fault(p.faults)) return;
  const std::uint32_t* own_rows = p.rows + first;
  const int count = p.count - first < kChunkTerms ? static_cast<int>(p.count - first) : kChunkTerms;

  // The rows whose runs come from the previous chunk and go on into the next. They may be the same.
  const std::uint32_t entering = first > 0 && own_rows[-1] == own_rows[0] ? own_rows[0] : kNoRow;
  const std::uint32_t leaving =
      first + count < p.count && own_rows[count] == own_rows[count - 1] ? own_rows[count] : kNoRow;
  if (column == 0 && p.carries.rows != nullptr) {
    p.carries.rows[2 * chunk] = entering;
    p.carries.rows[2 * chunk + 1] = leaving;
  }

  Strip<kColumns> sum{};
#pragma unroll 1
  for (int at = 0; at < count; at += kInFlight) {
    std::uint32_t rows[kInFlight + 1];
#pragma unroll
    for (int i = 0; i <= kInFlight; ++i) rows[i] = at + i < count ? ptx::load_input(own_rows + at + i) : kNoRow;

    Stored<float, kColumns> parts[kInFlight] = {};
    float scales[kInFlight] = {};
    RowUpdate<T, kColumns, kUse> updates[kInFlight] = {};
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      if (rows[i] == kNoRow) continue;
      const Term term = p.terms.get(first + at + i);
      parts[i] = Stored<float, kColumns>::of(p.sources + term.source * width + column);
      scales[i] = term.scale;
      const bool finishes = rows[i] != rows[i + 1] && rows[i] != entering && rows[i] != leaving;
      if (finishes) updates[i].load(p.target, rows[i] * width + column);
    }
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      if (rows[i] == kNoRow) continue;
      sum.add(parts[i].widened(), scales[i]);
      if (rows[i] == rows[i + 1]) continue;
      if (rows[i] != entering && rows[i] != leaving) updates[i].apply(p.target, rows[i] * width + column, sum);
      if (rows[i] == entering) {
        store_strip(p.carries.sums + 2 * chunk * width + column, sum);
        sum = {};
      }
      if (rows[i] == leaving) store_strip(p.carries.sums + (2 * chunk + 1) * width + column, sum);
      sum = {};
    }
  }
}

/// Numbers the runs of a sorted list from 0: mark_runs_kernel, an inclusive sum of `ranks`, and list_runs_kernel.
struct RankParams {
  const std::uint32_t* rows;
  std::int64_t count;
  std::uint32_t* ranks;
  RowGradients out;
  const BagFaults* faults;
};

/// Writes 1 to `ranks` at the start of every run but the first, and 0 elsewhere, so that an inclusive sum gives each
/// term the number of its run. A thread compares one term's row with the one before. Threads do not communicate, and
/// memory bandwidth is the limit.
static __global__ void __launch_bounds__(kThreads) mark_runs_kernel(RankParams p) {
  ptx::await_predecessor();
  const std::int64_t at = global_thread();
  if (at < p.count) p.ranks[at] = at > 0 && p.rows[at] != p.rows[at - 1] ? 1 : 0;
}

/// Lists the distinct rows and their count, once `ranks` holds the number of each term's run. A thread takes one term,
/// and writes its row if it starts a run; the thread of the last term writes the count. Threads do not communicate, and
/// memory bandwidth is the limit.
static __global__ void __launch_bounds__(kThreads) list_runs_kernel(RankParams p) {
  ptx::await_predecessor();
  const std::int64_t at = global_thread();
  if (at >= p.count || any_fault(p.faults)) return;
  if (at == 0 || p.rows[at] != p.rows[at - 1]) p.out.rows[p.ranks[at]] = p.rows[at];
  if (at == p.count - 1) *p.out.count = std::int64_t{p.ranks[at]} + 1;
}

}  // namespace unspool::gpu::embedding
