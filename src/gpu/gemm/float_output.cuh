#pragma once

#include "gpu/gemm/product.h"
#include "unspool/gpu/gemm/chunk.cuh"
#include "unspool/gpu/gemm/slab.cuh"

namespace unspool::gpu::gemm_kernels {

/// Stores alpha * sum + beta * output for one batch, in fp32 or as T, at any alignment, and nothing past the edges.
template <class T>
class FloatOutput {
 public:
  __device__ FloatOutput(const FloatProduct& p, int batch) : p_(p), batch_offset_(batch * p.batch_stride) {}

  __device__ __forceinline__ void store(int row, int column, float4 sums) const {
    if (row >= p_.rows.lines) return;
    if (p_.beta == 0 && in_fours() && column + 4 <= p_.columns.lines) {
      const float4 values{sums.x * p_.alpha, sums.y * p_.alpha, sums.z * p_.alpha, sums.w * p_.alpha};
      if (wide()) return store4(at<float>(row, column), values);
      return store4(at<T>(row, column), values);
    }
#pragma unroll 1
    for (int i = 0; i < 4; ++i) store(row, column + i, i == 0 ? sums.x : i == 1 ? sums.y : i == 2 ? sums.z : sums.w);
  }

  /// The whole warp calls this. Neighbouring lanes store neighbouring values, four each where that is aligned.
  template <int kColumns>
  __device__ __forceinline__ void store(int first_row, int first_column, const Slab<kColumns>& slab) const {
    const int rows = min(Slab<kColumns>::kRows, p_.rows.lines - first_row);
    if (p_.beta == 0 && in_fours()) {
      const int column = lane_index() * 4 % kColumns;
#pragma unroll 2
      for (int row = lane_index() * 4 / kColumns; row < rows; row += 4 * kWarpSize / kColumns) {
        store(first_row + row, first_column + column, slab.four(row, column));
      }
      return;
    }
#pragma unroll 4
    for (int row = 0; row < rows; ++row) {
#pragma unroll
      for (int first = 0; first < kColumns; first += kWarpSize) {
        store(first_row + row, first_column + first + lane_index(), slab.one(row, first + lane_index()));
      }
    }
  }

 private:
  __device__ bool wide() const { return sizeof(T) == 4 || p_.wide_output; }

  __device__ bool in_fours() const {
    const std::uintptr_t first = reinterpret_cast<std::uintptr_t>(p_.output) / (wide() ? 4 : 2);
    return (first | p_.row_stride | p_.batch_stride) % 4 == 0;
  }

  template <class Out>
  __device__ Out* at(int row, int column) const {
    return static_cast<Out*>(p_.output) + batch_offset_ + row * p_.row_stride + column;
  }

  __device__ __forceinline__ void store(int row, int column, float sum) const {
    if (column >= p_.columns.lines) return;
    const float value = sum * p_.alpha;
    if constexpr (sizeof(T) == 2) {
      if (!wide()) {
        std::uint16_t& bits = at<T>(row, column)->bits;
        bits = ptx::pack<T>(p_.beta == 0 ? value : fmaf(p_.beta, ptx::unpack<T>(bits).x, value), 0);
        return;
      }
    }
    float& output = *at<float>(row, column);
    output = p_.beta == 0 ? value : fmaf(p_.beta, output, value);
  }

  const FloatProduct& p_;
  std::int64_t batch_offset_;
};

}  // namespace unspool::gpu::gemm_kernels
