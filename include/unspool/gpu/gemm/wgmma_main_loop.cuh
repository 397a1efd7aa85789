#pragma once

// The GEMM for Hopper, on warpgroup products (wgmma) and the tensor memory accelerator (TMA). Start at main_loop().

#include <algorithm>

#include "unspool/gpu/gemm/slab.cuh"
#include "unspool/gpu/gemm/stage_ring.cuh"
#include "unspool/gpu/gemm/tile.cuh"
#include "unspool/gpu/runtime/launch.h"

namespace unspool::gpu::wgmma {

inline constexpr int kConsumerWarps = 8;
inline constexpr int kThreads = 3 * kGroupThreads;
inline constexpr int kRows = 128;
/// The box that one TMA copy moves: 64 rows of an operand, for one step along K.
inline constexpr int kBoxBytes = 64 * kTileRowBytes;

/// Each multiplying warp has kStagingBytes of its own for the epilogue. A stage may end with kExtraBytes, a multiple
/// of 1,024, that are loaded with it.
template <int kColumnCount, int kStageCount, int kWarpStagingBytes, int kExtraBytes = 0, class Sum = float>
struct BlockShape {
  static constexpr int kColumns = kColumnCount;
  static constexpr int kStages = kStageCount;
  static constexpr int kStagingBytes = kWarpStagingBytes;
  static constexpr int kStageBytes = (kRows + kColumns) * kTileRowBytes + kExtraBytes;
  static constexpr int kStaging = kStages * kStageBytes;
  static constexpr int kBarriers = kStaging + kConsumerWarps * kStagingBytes;
  static constexpr int kSharedBytes = kBarriers + kStages * Ring::kBarrierBytes + kAlignment;

  using Sums = Four<Sum>[kColumns / 8];
};

struct Tile {
  int row;
  int column;
  int batch;
};

/// The tiles of a launch. `down` and `across` count the tiles of whole clusters, and `steps` the steps along K.
struct Schedule {
  template <class Shape>
  static Schedule of(int rows, int columns, int depth, int batches, const DeviceLimits& limits) {
    const int row_tiles = (rows + kRows - 1) / kRows;
    // With an odd number of row tiles, half of the last cluster would idle.
    const int cluster = limits.multiprocessors >= 8 && (row_tiles % 2 == 0 || row_tiles > 16) ? 2 : 1;
    return {cluster, (row_tiles + cluster - 1) / cluster, (columns + Shape::kColumns - 1) / Shape::kColumns, batches,
            (depth + kTileDepth - 1) / kTileDepth};
  }

  __host__ __device__ int count() const { return down * across * batches; }

  template <class Shape>
  LaunchShape launch_shape(const DeviceLimits& limits) const {
    return {dim3(std::min(count(), limits.multiprocessors / cluster) * cluster), kThreads, Shape::kSharedBytes,
            cluster};
  }

  __device__ int rank() const { return static_cast<int>(blockIdx.x) & (cluster - 1); }
  __device__ int steps_of(const Tile& /*tile*/) const { return steps; }

  /// Calls visit(tile) for this block's tiles. They go in bands of rows, so that those running at once cover a squarish
  /// area and share their operands in the L2 cache.
  template <class Shape, class Visit>
  __device__ __forceinline__ void for_each_tile(Visit visit) const {
    const int band = 16 / cluster;
    for (auto index = static_cast<int>(blockIdx.x) / cluster; index < count();
         index += static_cast<int>(gridDim.x) / cluster) {
      const int in_batch = index % (down * across);
      const int top = in_batch / (band * across) * band;
      const int height = min(band, down - top);
      const int in_band = in_batch - top * across;
      visit(Tile{((top + in_band % height) * cluster + rank()) * kRows, in_band / height * Shape::kColumns,
                 index / (down * across)});
    }
  }

  int cluster;
  int down;
  int across;
  int batches;
  int steps;
};

/// Where one step's operands go.
struct Delivery {
  /// Loads a box of this block's rows, at `offset` bytes into them.
  __device__ __forceinline__ void rows(int offset, const TensorMap& map, int3 at) const {
    ptx::load_box(stage + offset, map, at, full);
  }

  /// Loads a box of the columns. Call it for both halves: in a cluster, each block multicasts the half of its rank.
  __device__ __forceinline__ void columns(int half, int offset, const TensorMap& map, int3 at) const {
    const ptx::SharedAddress to = stage + kRows * kTileRowBytes + offset;
    if (cluster == 1) {
      ptx::load_box(to, map, at, full);
    } else if (half == rank) {
      ptx::load_box_to_pair(to, map, at, full);
    }
  }

  ptx::SharedAddress stage;
  ptx::SharedAddress full;
  int cluster;
  int rank;
};

/// A warp's memory for its epilogue, which starts at a multiple of 1,024.
struct Staging {
  char* pointer;
  ptx::SharedAddress address;
};

/// A consumer warp's end of the ring.
class Consumer {
 public:
  __device__ Consumer(const Ring& ring, int cluster, int group, const Staging& own)
      : staging(own), ring_(ring), cluster_(cluster), group_(group) {}

  /// Takes the next `steps` stages, at least one. For each, start(rows, columns, is_first) starts the products of the
  /// warpgroup's own rows. They have all ended on return.
  template <class Sums, class Start>
  __device__ __forceinline__ void take(int steps, Sums& sums, Start start) {
    ptx::SharedAddress previous = 0;
    ptx::settle(sums);
#pragma unroll 1
    for (int step = 0; step == 0 || step < steps; ++step, ring_.advance()) {
      ring_.await_full();
      ptx::begin_products();
      start(ring_.stage() + group_ * kBoxBytes, ring_.stage() + kRows * kTileRowBytes, step == 0);
      ptx::commit_products();
      ptx::await_products<1>();
      if (step > 0) release(previous);
      previous = ring_.free();
    }
    ptx::await_products<0>(sums);
    release(previous);
  }

  /// sums = A * B^T over the next `steps` steps, plus the sums if it `adds`.
  template <class T, bool kAcrossA = false, bool kAcrossB = false, class Sums>
  __device__ __forceinline__ void multiply(int steps, Sums& sums, bool adds = false) {
    take(steps, sums, [&](ptx::SharedAddress rows, ptx::SharedAddress columns, bool is_first) {
      const std::uint64_t a = ptx::describe_operand(rows);
      const std::uint64_t b = ptx::describe_operand(columns);
#pragma unroll
      for (std::uint64_t quarter = 0; quarter < 4; ++quarter) {
        // A descriptor counts in 16 bytes. A quarter of a step is 32 bytes of a row, or 16 whole rows.
        if constexpr (sizeof(T) == 1) {
          static_assert(!kAcrossA && !kAcrossB, "only 16-bit values can be transposed");
          ptx::wgmma_bytes(sums, a + quarter * 2, b + quarter * 2, adds || !is_first || quarter > 0);
        } else {
          ptx::wgmma<T, kAcrossA, kAcrossB>(sums, a + quarter * (kAcrossA ? 128 : 2),
                                            b + quarter * (kAcrossB ? 128 : 2), adds || !is_first || quarter > 0);
        }
      }
    });
  }

  Staging staging;

 private:
  __device__ __forceinline__ void release(ptx::SharedAddress barrier) const {
    if (lane_index() < cluster_) ptx::arrive_at(barrier, lane_index());
  }

  Ring ring_;
  int cluster_;
  int group_;
};

/// The whole of a persistent, warp-specialised GEMM kernel: a block stays on its multiprocessor, and computes one tile
/// after another. In the first warpgroup one producer thread fills a ring of stages by TMA, and runs ahead into the
/// next tile. Two consumer warpgroups each multiply 64 of the tile's 128 rows. In a cluster of two, the blocks take
/// neighbouring rows, and each multicasts half of the columns to both. The tensor cores are the limit.
///
/// The producer calls load(tile, step, delivery). Each consumer warp calls compute(tile, consumer, sums), which takes
/// all the tile's steps, and where the tile's row is that of the warp's own 16. The schedule is a Schedule, or another
/// type with its `cluster`, rank(), steps_of() and for_each_tile().
template <class Shape, class Tiles, class Load, class Compute>
__device__ __forceinline__ void run_tiles(const Tiles& schedule, Load load, Compute compute) {
  const ptx::SharedAddress base = ptx::shared_base() + alignment_gap();
  Ring ring(base, Shape::kStageBytes, Shape::kStages, base + Shape::kBarriers);
  if (thread_index() == 0) ring.init(1, kConsumerWarps * schedule.cluster);
  ptx::publish_barriers();
  ptx::await_predecessor();

  const int role = uniform_warp_index();
  if (role < 4) {
    ptx::shrink_registers<40>();
    if (role == 0 && ptx::elect_one()) {
      schedule.template for_each_tile<Shape>([&](const Tile& tile) {
#pragma unroll 1
        for (int step = 0, steps = schedule.steps_of(tile); step < steps; ++step, ring.advance()) {
          ring.await_free();
          ptx::arrive_and_expect(ring.full(), Shape::kStageBytes);
          load(tile, step, Delivery{ring.stage(), ring.full(), schedule.cluster, schedule.rank()});
        }
      });
      // The block must outlive the other block's last arrivals at its barriers.
      for (int stage = 0; stage < Shape::kStages; ++stage, ring.advance()) ring.await_free();
    }
  } else {
    ptx::grow_registers<232>();
    const int warp = role - 4;
    const int offset = alignment_gap() + Shape::kStaging + warp * Shape::kStagingBytes;
    Consumer consumer(ring, schedule.cluster, role / 4 - 1,
                      {ptx::shared_memory() + offset, ptx::shared_base() + offset});
    typename Shape::Sums sums = {};
    schedule.template for_each_tile<Shape>([&](const Tile& tile) {
      compute(Tile{tile.row + 16 * warp, tile.column, tile.batch}, consumer, sums);
    });
    ptx::await_stores<0>();
  }
}

/// run_tiles() for plain tiles of A * B^T. Sums run along K in order, and have the bits of mma::main_loop()'s. Each
/// consumer warp calls finish(tile, sums, staging). kAcrossA and kAcrossB say that an operand is transposed: K is not
/// its unit stride.
template <class T, class Shape, bool kAcrossA = false, bool kAcrossB = false, class Tiles, class Load, class Finish>
__device__ __forceinline__ void main_loop(const Tiles& schedule, Load load, Finish finish) {
  run_tiles<Shape>(schedule, load, [&](const Tile& tile, Consumer& consumer, typename Shape::Sums& sums) {
    consumer.multiply<T, kAcrossA, kAcrossB>(schedule.steps_of(tile), sums);
    finish(tile, sums, consumer.staging);
  });
}

}  // namespace unspool::gpu::wgmma
