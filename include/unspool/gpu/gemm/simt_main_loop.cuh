#pragma once

#include "unspool/gpu/gemm/four.cuh"
#include "unspool/gpu/runtime/device.h"
#include "unspool/gpu/warp/collectives.cuh"

namespace unspool::gpu::simt {

/// One step along K.
inline constexpr int kDepth = 16;

/// A thread's place in a grid that is 16 wide, of which a warp has 4 x 8. Each lane shares its column with the next
/// lane and its row with the one after that, which halves the cycles that shared memory takes for 16-byte reads.
__device__ __forceinline__ int square_down() { return warp_index() / 2 * 4 + lane_index() / 16 * 2 + lane_index() % 2; }
__device__ __forceinline__ int square_across() { return warp_index() % 2 * 8 + lane_index() / 2 % 8; }

/// kDown x 16 threads each make kGroups x kGroups squares of 4 x 4 outputs. A thread's squares lie a whole grid of
/// squares apart, so that neighbouring threads read neighbouring shared memory.
template <int kThreadsDown, int kGroupCount>
struct BlockShape {
  static constexpr int kGroups = kGroupCount;
  static constexpr int kThreads = kThreadsDown * 16;
  static constexpr int kRows = 4 * kThreadsDown * kGroups;
  static constexpr int kColumns = 64 * kGroups;
  /// How many steps ahead a thread loads. A small tile has too little arithmetic to hide the latency behind one.
  static constexpr int kAhead = kGroups == 1 ? 4 : 1;

  /// How many blocks a multiprocessor has registers for.
  static constexpr int kBlocks = kGroups == 1 ? 3 : 2;

  __device__ static int row(int group) { return group * (kRows / kGroups) + square_down() * 4; }
  __device__ static int column(int group) { return group * 64 + square_across() * 4; }
};

/// One step of kLines rows of an operand, transposed. A loading thread has half of a line's step, and the second
/// halves start 16 banks further on, so neither loads nor stores conflict.
template <int kLines>
struct SharedTile {
  __device__ static constexpr int index(int k, int line) { return k * kLines + k / 8 * 16 + line; }

  __device__ __forceinline__ void store(float4 low, float4 high) {
    float* to = values + index(thread_index() % 2 * 8, thread_index() / 2);
    const float eight[] = {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
#pragma unroll
    for (int k = 0; k < 8; ++k) to[index(k, 0)] = eight[k];
  }

  __device__ __forceinline__ float4 load(int k, int line) const {
    return *reinterpret_cast<const float4*>(values + index(k, line));
  }

  alignas(16) float values[kDepth * kLines + 16];
};

template <class Shape>
struct Stage {
  SharedTile<Shape::kRows> a;
  SharedTile<Shape::kColumns> b;
};

template <class Shape>
inline constexpr int kSharedBytes = 2 * sizeof(Stage<Shape>);

/// at[column group][4 * row group + row] holds four columns.
template <class Shape, class Sum = float>
struct ThreadSums {
  Four<Sum> at[Shape::kGroups][4 * Shape::kGroups] = {};
};

__device__ __forceinline__ float multiply_add(float a, float b, float sum) { return fmaf(a, b, sum); }

/// With integer sums, four int8 values travel in the bits of each float.
__device__ __forceinline__ int multiply_add(float a, float b, int sum) {
  return ptx::dot_bytes(__float_as_uint(a), __float_as_uint(b), sum);
}

template <class Shape, class Sum>
__device__ __forceinline__ void multiply_step(const Stage<Shape>& stage, ThreadSums<Shape, Sum>& sums) {
#pragma unroll
  for (int k = 0; k < kDepth; ++k) {
    float4 columns[Shape::kGroups];
#pragma unroll
    for (int j = 0; j < Shape::kGroups; ++j) columns[j] = stage.b.load(k, Shape::column(j));
#pragma unroll
    for (int i = 0; i < Shape::kGroups; ++i) {
      const float4 loaded = stage.a.load(k, Shape::row(i));
      const float rows[] = {loaded.x, loaded.y, loaded.z, loaded.w};
#pragma unroll
      for (int row = 0; row < 4; ++row) {
#pragma unroll
        for (int j = 0; j < Shape::kGroups; ++j) {
          Four<Sum>& sum = sums.at[j][4 * i + row];
          sum = {multiply_add(rows[row], columns[j].x, sum.x), multiply_add(rows[row], columns[j].y, sum.y),
                 multiply_add(rows[row], columns[j].z, sum.z), multiply_add(rows[row], columns[j].w, sum.w)};
        }
      }
    }
  }
}

/// The GEMM main loop without tensor cores: sums += A * B^T for one block's tile, over `steps` steps of 16
/// along K, a multiple of Shape::kAhead. Terms are added one by one in order, so a sum's bits do not depend on the
/// block's shape. Each thread holds 4 x 4 or 8 x 8 sums in registers, and adds an outer product to them for each k.
/// Operands load into registers kAhead steps early, and pass through a double buffer in shared memory, with one block
/// barrier for each step. The rate of fp32 multiply-adds limits the large tile, and shared-memory reads the small one.
///
/// Thread t calls load(step) for eight values of row t / 2 of an operand, the second eight if t is odd. It returns them
/// in any form with half(0) and half(1), which are called only after the previous step's arithmetic. Shared memory is
/// free again on return.
template <class Shape, class Sum, class LoadA, class LoadB>
__device__ __forceinline__ void main_loop(int steps, const LoadA& load_a, const LoadB& load_b,
                                          ThreadSums<Shape, Sum>& sums) {
  static_assert(2 * Shape::kColumns == Shape::kThreads && 2 * Shape::kRows <= Shape::kThreads);
  auto* stages = reinterpret_cast<Stage<Shape>*>(ptx::shared_memory());
  const bool loads_a = 2 * Shape::kRows == Shape::kThreads || thread_index() < 2 * Shape::kRows;
  constexpr int kAhead = Shape::kAhead;
  decltype(load_a(0)) a[kAhead] = {};
  decltype(load_b(0)) b[kAhead];
#pragma unroll
  for (int i = 0; i < kAhead; ++i) b[i] = load_b(i);
  ptx::await_predecessor();
#pragma unroll
  for (int i = 0; i < kAhead; ++i) {
    if (loads_a) a[i] = load_a(i);
  }
#pragma unroll 1
  for (int first = 0; first < steps; first += kAhead) {
#pragma unroll
    for (int i = 0; i < kAhead; ++i) {
      Stage<Shape>& stage = stages[(kAhead % 2 == 0 ? i : first + i) & 1];
      if (loads_a) stage.a.store(a[i].half(0), a[i].half(1));
      stage.b.store(b[i].half(0), b[i].half(1));
      __syncthreads();
      if (first + kAhead < steps) {
        if (loads_a) a[i] = load_a(first + kAhead + i);
        b[i] = load_b(first + kAhead + i);
      }
      multiply_step(stage, sums);
    }
  }
  __syncthreads();
}

/// A thread's own part of shared memory. Sums are stored one by one: a vector store would tie each to the register bank
/// of one of its factors, and most multiply-adds would then have a bank conflict.
template <class Sum, int kThreads>
struct StagedSums {
  static constexpr int kRowBytes = kThreads * sizeof(Four<Sum>);

  __device__ __forceinline__ static void put(int row, const Four<Sum>& sums) {
    at(row, 0) = sums.x;
    at(row, 1) = sums.y;
    at(row, 2) = sums.z;
    at(row, 3) = sums.w;
  }

  __device__ __forceinline__ static Four<Sum> get(int row) { return {at(row, 0), at(row, 1), at(row, 2), at(row, 3)}; }

  __device__ __forceinline__ static Sum& at(int row, int column) {
    return reinterpret_cast<Sum*>(ptx::shared_memory())[(4 * row + column) * kThreads + thread_index()];
  }
};

/// Calls visit(column, for_each_row) for each of a thread's groups of four columns, and for_each_row(store) calls
/// store(row, four sums). The sums pass through the thread's own part of shared memory, so that a loop can visit them.
template <class Shape, class Sum, class Visit>
__device__ __forceinline__ void for_each_column(const ThreadSums<Shape, Sum>& sums, Visit visit) {
  constexpr int kRows = 4 * Shape::kGroups;
  using Staged = StagedSums<Sum, Shape::kThreads>;
  static_assert(kRows * Staged::kRowBytes <= kSharedBytes<Shape>);
#pragma unroll
  for (int group = 0; group < Shape::kGroups; ++group) {
#pragma unroll
    for (int i = 0; i < kRows; ++i) Staged::put(i, sums.at[group][i]);
    visit(Shape::column(group), [&](auto store) {
#pragma unroll 1
      for (int i = 0; i < kRows; ++i) store(Shape::row(i / 4) + i % 4, Staged::get(i));
    });
  }
}

/// Calls launch(shape, tiles) with the block shape that finishes first.
template <class Launch>
void with_best_shape(int rows, int columns, int batches, const DeviceLimits& limits, Launch launch) {
  const auto tiles = [&](auto shape) {
    return std::int64_t{(rows + shape.kRows - 1) / shape.kRows} * ((columns + shape.kColumns - 1) / shape.kColumns) *
           batches;
  };
  const auto busiest_load = [&](auto shape) {
    return (tiles(shape) + limits.multiprocessors - 1) / limits.multiprocessors * shape.kRows * shape.kColumns;
  };
  const BlockShape<16, 2> large{};
  const BlockShape<8, 1> small{};
  // A small tile reads shared memory twice as often for each product, and runs at about two thirds of the speed.
  if (2 * busiest_load(large) <= 3 * busiest_load(small)) return launch(large, static_cast<unsigned>(tiles(large)));
  launch(small, static_cast<unsigned>(tiles(small)));
}

}  // namespace unspool::gpu::simt
