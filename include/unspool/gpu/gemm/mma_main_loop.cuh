#pragma once

#include <climits>

#include "unspool/gpu/gemm/slab.cuh"
#include "unspool/gpu/gemm/tile.cuh"

namespace unspool::gpu::mma {

/// A block of 2 x kWarpsAcross warps makes kRows x kColumns outputs, with kStages steps along K in shared memory at
/// once.
template <int kRowsInBlock, int kColumnsInBlock, int kStageCount, int kWarpsAcross = 2>
struct BlockShape {
  static constexpr int kRows = kRowsInBlock;
  static constexpr int kColumns = kColumnsInBlock;
  static constexpr int kStages = kStageCount;
  static constexpr int kThreads = 2 * kWarpsAcross * kWarpSize;
  static constexpr int kWarpRows = kRows / 2;
  static constexpr int kWarpColumns = kColumns / kWarpsAcross;
  static constexpr int kStageBytes = (kRows + kColumns) * kTileRowBytes;
  static constexpr int kSharedBytes = kStages * kStageBytes;

  __device__ static int warp_row() { return warp_index() / kWarpsAcross * kWarpRows; }
  __device__ static int warp_column() { return warp_index() % kWarpsAcross * kWarpColumns; }
};

using Large = BlockShape<128, 128, 3>;
/// Turing has only 64 KB of shared memory, and no cp.async, so its copies pass through registers.
using TuringLarge = BlockShape<128, 64, 2>;
using Medium = BlockShape<64, 64, 4>;
using Small = BlockShape<32, 32, 8>;

/// Loads a tile in pieces of 16 rows, with one chunk of each piece for each of four warps' threads. Pieces past the
/// edge are left as they are, since nothing stores the outputs that they reach.
template <int kRows, int kValueBytes = 2>
struct TileLoader {
  using Reader = OperandReader;
  static constexpr int kPieceBytes = 16 * kTileRowBytes;
  static constexpr int kChunkValues = kChunkBytes / kValueBytes;
  static constexpr int kStepValues = kTileRowBytes / kValueBytes;

  /// From a row-major matrix whose rows are aligned to 16 bytes. The chunk in which `depth` ends is read whole.
  __device__ static TileLoader of_rows(const void* first_row, int rows, std::int64_t stride, int depth) {
    const int row = thread_index() / kChunksInRow;
    const int chunk = thread_index() % kChunksInRow;
    return {ptx::pinned(static_cast<const char*>(first_row) +
                        (row * stride + std::int64_t{kChunkValues} * chunk) * kValueBytes),
            std::int64_t{16} * kValueBytes * stride,
            kTileRowBytes,
            tile_offset(row, chunk),
            (rows - row + 15) / 16,
            (depth - chunk * kChunkValues + kStepValues - 1) / kStepValues};
  }

  __device__ __forceinline__ void start(ptx::SharedAddress tile, int step) {
    const char* from = ptx::pinned(first + std::int64_t{step} * step_bytes);
#pragma unroll
    for (int i = 0; i < kRows / 16; ++i) {
      if (i < pieces) copies[i].start(tile + offset + i * kPieceBytes, from + i * piece_stride, step < real_steps);
    }
  }

  __device__ __forceinline__ void finish(ptx::SharedAddress tile) const {
#pragma unroll
    for (int i = 0; i < kRows / 16; ++i) copies[i].finish(tile + offset + i * kPieceBytes);
  }

  /// This thread's first chunk, and the bytes from there to the next piece's and to the next step's.
  const char* first;
  std::int64_t piece_stride;
  int step_bytes;
  /// Of that chunk in the tile.
  int offset;
  int pieces;
  /// From this step on the chunk is zero.
  int real_steps = INT_MAX;
  ptx::StagedCopy copies[kRows / 16] = {};
};

/// A warp's outputs, in the 16x8 pieces of ptx::mma().
template <class Shape, class Sum = float>
struct WarpSums {
  static constexpr int kDown = Shape::kWarpRows / 16;
  static constexpr int kAcross = Shape::kWarpColumns / 8;
  Four<Sum> at[kDown * kAcross] = {};
};

template <class T, class Piece>
__device__ __forceinline__ void multiply_piece(Piece& sum, uint4 a, uint2 b) {
  if constexpr (sizeof(T) == 1) {
    ptx::mma_bytes(sum, a, b);
  } else if constexpr (sizeof(T) == 2) {
    ptx::mma<T>(sum, a, b);
  } else {
    ptx::mma_doubles(sum, a, b);
  }
}

/// A warp's operands for a quarter of a step along K.
template <class Shape>
struct Operands {
  using Sums = WarpSums<Shape>;

  template <class ReaderA, class ReaderB>
  __device__ __forceinline__ void load(const ReaderA& a, const ReaderB& b, int stage_offset, int quarter) {
#pragma unroll
    for (int i = 0; i < Sums::kDown; ++i) rows[i] = a.load(stage_offset + 16 * i * kTileRowBytes, quarter);
#pragma unroll
    for (int j = 0; j < Sums::kAcross / 2; ++j) columns[j] = b.load(stage_offset + 16 * j * kTileRowBytes, quarter);
  }

  template <class T, class Sum>
  __device__ __forceinline__ void multiply(WarpSums<Shape, Sum>& sums) const {
#pragma unroll
    for (int j = 0; j < Sums::kAcross / 2; ++j) {
#pragma unroll
      for (int i = 0; i < Sums::kDown; ++i) {
        multiply_piece<T>(sums.at[i * Sums::kAcross + 2 * j], rows[i], {columns[j].x, columns[j].y});
        multiply_piece<T>(sums.at[i * Sums::kAcross + 2 * j + 1], rows[i], {columns[j].z, columns[j].w});
      }
    }
  }

  uint4 rows[Sums::kDown];
  uint4 columns[Sums::kAcross / 2];
};

/// The GEMM main loop on mma.sync tensor cores: sums += A * B^T for one block's tile, over `steps` steps of 128 bytes
/// along K. The steps go in order, with no split-K, so a sum's bits do not depend on the block's shape. Each warp holds
/// its part of the tile in registers. Operands pass through a ring of kStages swizzled tiles in shared memory, which
/// cp.async fills kStages - 1 steps ahead and ldmatrix reads. Each step has one wait for copies and one block barrier.
/// The tensor cores limit a large tile; a small one loads more for each product, so memory limits it sooner.
///
/// The whole block calls a loader's start(tile, step) and later its finish(tile), which fill the tile with staged
/// copies, in a form that its Reader understands. B must not be the previous kernel's output: its first tiles
/// load before this waits for that kernel. after_step(step) may read and change the sums. Shared memory is free again
/// on return.
template <class T, class Shape, class Sum, class LoadA, class LoadB, class AfterStep>
__device__ __forceinline__ void main_loop(int steps, LoadA load_a, LoadB load_b, WarpSums<Shape, Sum>& sums,
                                          AfterStep after_step) {
  constexpr int kAhead = Shape::kStages - 1;
  const ptx::SharedAddress a_tiles = ptx::shared_base();
  const ptx::SharedAddress b_tiles = a_tiles + Shape::kRows * kTileRowBytes;
  const auto a_reader = LoadA::Reader::for_a(a_tiles + Shape::warp_row() * kTileRowBytes);
  const auto b_reader = LoadB::Reader::for_b(b_tiles + Shape::warp_column() * kTileRowBytes);

#pragma unroll 1
  for (int step = 0; step < kAhead && step < steps; ++step) {
    load_b.start(b_tiles + step * Shape::kStageBytes, step);
    load_b.finish(b_tiles + step * Shape::kStageBytes);
  }
  ptx::await_predecessor();
#pragma unroll 1
  for (int step = 0; step < kAhead; ++step) {
    if (step < steps) {
      load_a.start(a_tiles + step * Shape::kStageBytes, step);
      load_a.finish(a_tiles + step * Shape::kStageBytes);
    }
    ptx::commit_copies();
  }
  ptx::await_copies<kAhead - 1>();
  __syncthreads();

  // Software pipelining: the operands for each quarter of a step load into registers while the quarter before is
  // multiplied, across the barrier too. Copies from global memory start between the products.
  Operands<Shape> even;
  Operands<Shape> odd;
  int reading = 0;
  int writing = kAhead * Shape::kStageBytes;
  even.load(a_reader, b_reader, reading, 0);
#pragma unroll 1
  for (int step = 0; step < steps; ++step) {
    const bool more = step + kAhead < steps;
    odd.load(a_reader, b_reader, reading, 1);
    if (more) load_a.start(a_tiles + writing, step + kAhead);
    even.template multiply<T>(sums);
    even.load(a_reader, b_reader, reading, 2);
    if (more) load_b.start(b_tiles + writing, step + kAhead);
    ptx::commit_copies();
    odd.template multiply<T>(sums);
    odd.load(a_reader, b_reader, reading, 3);
    even.template multiply<T>(sums);
    if (more) {
      load_a.finish(a_tiles + writing);
      load_b.finish(b_tiles + writing);
    }

    ptx::await_copies<kAhead - 1>();
    __syncthreads();
    writing = reading;
    reading = reading == kAhead * Shape::kStageBytes ? 0 : reading + Shape::kStageBytes;
    if (step + 1 < steps) even.load(a_reader, b_reader, reading, 0);
    odd.template multiply<T>(sums);
    after_step(step);
  }
}

/// Calls visit(row, column, slab) for each 16 rows of a warp's sums, with their place in the block's tile.
template <class Shape, class Sum, class Visit>
__device__ __forceinline__ void for_each_slab(const WarpSums<Shape, Sum>& sums, Visit visit) {
  using WarpSlab = Slab<Shape::kWarpColumns, Sum>;
  const int offset = warp_index() * WarpSlab::kBytes;
  const WarpSlab slab(ptx::shared_memory() + offset);
#pragma unroll 1
  for (int index = 0; index < WarpSums<Shape>::kDown; ++index) {
    slab.fill(sums.at, index);
    visit(Shape::warp_row() + 16 * index, Shape::warp_column(), slab);
  }
}

}  // namespace unspool::gpu::mma
