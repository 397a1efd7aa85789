#pragma once

#include "unspool/gpu/gemm/four.cuh"
#include "unspool/gpu/warp/collectives.cuh"

namespace unspool::gpu {

/// One warp's 16 rows of sums on their way through shared memory, from the tensor cores' layout to rows that an
/// epilogue can store whole. Groups of eight columns are swizzled, so neither side has bank conflicts.
template <int kColumnCount, class Sum = float>
class Slab {
 public:
  static constexpr int kRows = 16;
  static constexpr int kColumns = kColumnCount;
  static constexpr int kBytes = kRows * kColumns * static_cast<int>(sizeof(Sum));

  __device__ explicit Slab(char* shared) : values_(reinterpret_cast<Sum*>(shared)) {}

  /// Takes slab number `index` of those whose 16x8 pieces lie in `pieces` one after another. The whole warp calls it.
  /// `index` may be a loop's counter: registers are still named by constants, and the epilogue is compiled once.
  template <int kPieces>
  __device__ __forceinline__ void fill(const Four<Sum> (&pieces)[kPieces], int index) const {
    const int row = lane_index() / 4;
    ptx::sync_warp();
#pragma unroll
    for (int piece = 0; piece < kPieces; ++piece) {
      if (piece / (kColumns / 8) != index) continue;
      const int column = piece * 8 % kColumns + lane_index() % 4 * 2;
      *reinterpret_cast<Two*>(at(row, column)) = {pieces[piece].x, pieces[piece].y};
      *reinterpret_cast<Two*>(at(row + 8, column)) = {pieces[piece].z, pieces[piece].w};
    }
    ptx::sync_warp();
  }

  /// For sums in another layout. The caller synchronises the warp before and after it fills the slab.
  __device__ void put(int row, int column, Sum value) const { *at(row, column) = value; }

  __device__ Sum one(int row, int column) const { return *at(row, column); }
  __device__ Four<Sum> four(int row, int column) const { return *reinterpret_cast<const Four<Sum>*>(at(row, column)); }

 private:
  struct alignas(2 * sizeof(Sum)) TwoOf {
    Sum x, y;
  };
  using Two = std::conditional_t<std::is_same_v<Sum, float>, float2, TwoOf>;

  __device__ Sum* at(int row, int column) const {
    const int index = row * kColumns + (column ^ ((row & 3) * 8 & (kColumns - 1)));
    return values_ + index;
  }

  Sum* values_;
};

}  // namespace unspool::gpu
