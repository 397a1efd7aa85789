#pragma once

// The inputs of a product quantised to int8, with a scale for each group of 32 values in a row.
//
// Bytes are in the order that is cheapest to unpack from a quantised tile. Word 2 * t + q of a group has the columns
// 16 * q + 2 * t + {0, 8, 1, 9}, and a part is four words.

#include "backend/cuda/kernels/linear.h"
#include "backend/cuda/kernels/vector.cuh"
#include "unspool/gpu/warp/collectives.cuh"

namespace unspool::cuda::simt {

inline constexpr int kByteGroup = 32;
inline constexpr int kPartBytes = 16;

/// A float whose lowest mantissa bit is worth 1, with room for negative integers too. Adding it or taking it away
/// converts to or from an integer, at four times the rate of the conversion instructions.
inline constexpr float kIntegerCarrier = 0x1.8p23F;

/// The quantised inputs in scratch memory. The row is the fastest index, so that a warp's reads and writes coalesce.
struct ByteInputs {
  static std::size_t bytes(int rows, int columns) {
    return std::size_t{1} * rows * (columns + columns / kByteGroup * sizeof(float2));
  }

  __device__ explicit ByteInputs(const LinearParams& p)
      : parts(static_cast<uint4*>(p.quantised_scratch)),
        scales(reinterpret_cast<float2*>(row_of(parts, p.weight.columns / kPartBytes, p.rows))) {}

  /// [part][row].
  uint4* parts;
  /// [group][row]: the scale, and the sum of the values.
  float2* scales;
};

/// Four neighbouring lanes quantise one group of a row together, and store it if `wanted`. The scale of a group is not
/// finite if a value is not.
__device__ __forceinline__ void round_to_bytes(const LinearParams& p, int row, int group, bool wanted) {
  const int share = gpu::lane_index() % 4;
  const float* input = row_of(row_of(static_cast<const float*>(p.input), row, p.weight.columns), group, kByteGroup);
  float2 pairs[4];
  // Magnitudes compare as their bits do, and NaN is then the largest. The floor keeps the reciprocal finite.
  std::uint32_t largest = __float_as_uint(0x1p-100F);
  float sum = 0;
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    pairs[i] = ptx::load_input(reinterpret_cast<const float2*>(input) + (4 * i + share));
    largest = max(largest, max(__float_as_uint(pairs[i].x) & 0x7fffffff, __float_as_uint(pairs[i].y) & 0x7fffffff));
    sum += pairs[i].x + pairs[i].y;
  }
  const float scale = __uint_as_float(gpu::warp_reduce<4>(largest, gpu::Max{})) * (1.0F / 127);
  sum = gpu::warp_reduce<4>(sum, gpu::Sum{});
  const float reciprocal = ptx::fast_reciprocal(scale);
  const auto byte = [&](float value) { return __float_as_uint(fmaf(value, reciprocal, kIntegerCarrier)) & 0xff; };
  const auto word = [&](float2 a, float2 b) { return byte(a.x) | byte(b.x) << 8 | byte(a.y) << 16 | byte(b.y) << 24; };
  if (!wanted) return;
  const ByteInputs bytes(p);
  reinterpret_cast<uint2*>(row_of(bytes.parts, 2 * group + share / 2, p.rows) + row)[share % 2] = {
      word(pairs[0], pairs[1]), word(pairs[2], pairs[3])};
  if (share == 0) row_of(bytes.scales, group, p.rows)[row] = {scale, sum};
}

}  // namespace unspool::cuda::simt
