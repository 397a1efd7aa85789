// Converts weights to the packed layout, once, as a model loads.

#include "backend/cuda/kernels/pack.h"
#include "backend/cuda/kernels/packed_matrix.cuh"
#include "backend/cuda/kernels/quantised_tile.cuh"
#include "backend/cuda/kernels/vector.cuh"
#include "backend/quant/quantiser.h"
#include "backend/sampling/noise.h"
#include "unspool/gpu/runtime/launch.h"

namespace unspool::cuda {
namespace {

constexpr int kThreads = 256;

__device__ float source_value(const PackParams& p, int row, int column) {
  if (row >= p.source_rows || column >= p.source_columns) return 0;
  const std::int64_t index = std::int64_t{row} * p.source_columns + column;
  const auto* halves = static_cast<const std::uint16_t*>(p.values);
  switch (p.source) {
    case PackParams::Source::kF32: return static_cast<const float*>(p.values)[index];
    case PackParams::Source::kF16: return ptx::unpack<gpu::F16>(halves[index]).x;
    case PackParams::Source::kBF16: return ptx::unpack<gpu::BF16>(halves[index]).x;
    case PackParams::Source::kMxfp4: {
      const std::uint8_t* block = static_cast<const std::uint8_t*>(p.values) + index / 32 * 17;
      const float scale = block[16] == 0 ? 0x1p-127F : __uint_as_float(std::uint32_t{block[16]} << 23);
      return mxfp4_value(block[column % 32 / 2] >> 4 * (column % 2)) * scale;
    }
    default: return p.centre + p.spread * (static_cast<float>(random_bits(p.seed, index) >> 40) * 0x1p-23F - 1);
  }
}

template <class T>
__device__ void pack_pair(const PackParams& p, int row, int column, T* to) {
  const float low = source_value(p, row, column);
  const float high = source_value(p, row, column + 1);
  store2(to, low, high);
  if constexpr (sizeof(T) == 2) {
    const float2 rounded = ptx::unpack<T>(ptx::pack<T>(low, high));
    if ((isinf(rounded.x) && !isinf(low)) || (isinf(rounded.y) && !isinf(high))) *p.overflowed = 1;
  }
}

/// Converts row-major weights to the format T in PackedMatrix's swizzled tiles, with zeros in the padding. It sets
/// `overflowed` where a finite value does not fit in T.
///
/// A thread makes one chunk of eight values of a row, and threads do not synchronise. The copy from the host that feeds
/// the kernel is slower than the kernel itself.
template <class T>
__global__ void __launch_bounds__(kThreads) pack_kernel(PackParams p) {
  ptx::await_predecessor();
  const int chunks = p.matrix.columns / 8;
  const std::int64_t index = std::int64_t{blockIdx.x} * kThreads + gpu::thread_index();
  const auto row = static_cast<int>(index / chunks);
  const auto chunk = static_cast<int>(index % chunks);
  if (row >= p.rows) return;
  T* to = packed_chunk<T>(p.matrix, p.first_row + row, chunk);
#pragma unroll 1
  for (int i = 0; i < 8; i += 2) pack_pair(p, row, chunk * 8 + i, to + i);
}

constexpr int kPanel = PackedMatrix::kPanelRows;
constexpr int kQuantisingWarps = kPadding / kPanel;

struct TileValues {
  /// One more than a row, which spreads the rows over the banks.
  float values[kPanel][kPadding + 1];
  float scales[kPanel][2];
};

/// The power of two that puts the largest of 32 values between 4 and 8.
__device__ float mxfp4_scale(const float* values) {
  float largest = 0;
#pragma unroll 1
  for (int i = 0; i < 32; ++i) largest = fmaxf(largest, fabsf(values[i]));
  return largest < 0x1p-120F ? 0 : __uint_as_float(__float_as_uint(largest) & 0x7f800000) * 0.25F;
}

__device__ std::uint32_t mxfp4_code(float value, float scale) {
  const float size = scale == 0 ? 0 : fabsf(value) * ptx::fast_reciprocal(scale);
  const float index = size < 2 ? 2 * size : size < 4 ? size + 2 : fminf(0.5F * size + 4, 7);
  return static_cast<std::uint32_t>(quantiser::nearest_integer(index)) | (value < 0 ? 8 : 0);
}

/// Rounds a tile's values to codes, and writes this lane's words in the layout of quantised_tile.cuh.
template <int kBits>
__device__ __forceinline__ void store_codes(const TileValues& tile, bool to_mxfp4, char* to) {
  const int lane = gpu::lane_index();
  std::uint32_t words[8] = {};
#pragma unroll
  for (int quarter = 0; quarter < 4; ++quarter) {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int row = lane / 4 + 8 * (i % 2);
      const int column = 16 * quarter + 8 * (i / 2) + 2 * (lane % 4);
      const auto stored = [&](int at) -> std::uint32_t {
        const float scale = tile.scales[row][at / group_size(kBits)];
        if (kBits == 4 && to_mxfp4) return mxfp4_code(tile.values[row][at], scale);
        return code_of(tile.values[row][at], scale, kBits) + (1 << (kBits - 1));
      };
      const std::uint32_t pair = stored(column) | stored(column + 1) << 16;
      if constexpr (kBits == 8) words[2 * quarter + i / 2] |= pair << 8 * (i % 2);
      if constexpr (kBits != 8) words[quarter] |= (pair >> (kBits - 4) & 0xf000f) << 4 * i;
      if constexpr (kBits == 6) words[4 + quarter / 2] |= (pair & 0x30003) << (8 * (quarter % 2) + 2 * i);
    }
  }
  char* second = to + LaneCodes<kBits>::kSecondOffset;
  reinterpret_cast<uint4*>(to)[lane] = {words[0], words[1], words[2], words[3]};
  if constexpr (kBits == 6) reinterpret_cast<uint2*>(second)[lane] = {words[4], words[5]};
  if constexpr (kBits == 8) reinterpret_cast<uint4*>(second)[lane] = {words[4], words[5], words[6], words[7]};
}

/// Quantises row-major weights to codes of kBits and their scales, in the layout of quantised_tile.cuh.
///
/// A block takes 64 rows by 64 columns, and each of its four warps one tile of 16 rows. The warp loads the tile into
/// shared memory, one lane searches for the scale of each group of a row, and then all lanes round and store their
/// codes. Only warp barriers part these three phases. The copy from the host that feeds the kernel is slower than the
/// kernel itself.
template <class Scale, int kBits>
__global__ void __launch_bounds__(kQuantisingWarps* gpu::kWarpSize) quantise_kernel(PackParams p) {
  using Codes = LaneCodes<kBits>;
  ptx::await_predecessor();
  const int lane = gpu::lane_index();
  const auto steps = static_cast<unsigned>(p.matrix.steps());
  const int panel = static_cast<int>(blockIdx.x / steps) * kQuantisingWarps + gpu::warp_index();
  const auto step = static_cast<int>(blockIdx.x % steps);
  TileValues& tile = reinterpret_cast<TileValues*>(ptx::shared_memory())[gpu::warp_index()];
#pragma unroll 4
  for (int at = lane; at < PackedMatrix::kTileValues; at += gpu::kWarpSize) {
    const int row = at / kPadding;
    tile.values[row][at % kPadding] = source_value(p, panel * kPanel + row, step * kPadding + at % kPadding);
  }
  ptx::sync_warp();

  if (const int group = lane / kPanel; group < Codes::kGroups) {
    const int column = group * group_size(kBits);
    const float* importance = p.importance != nullptr ? row_of(p.importance, step, kPadding) + column : nullptr;
    const float* values = tile.values[lane % kPanel] + column;
    const float scale = kBits == 4 && p.to_mxfp4 ? mxfp4_scale(values) : choose_scale(values, kBits, importance);
    tile.scales[lane % kPanel][group] = scale;
    // Dequantising multiplies a scale by at most this factor, and the result must be finite in the scale's format.
    const float offset = scale * (3 << (kBits - 1));
    if (isinf(ptx::unpack<Scale>(ptx::pack<Scale>(offset, 0)).x)) *p.overflowed = 1;
  }
  ptx::sync_warp();

  char* to = p.matrix.quantised_tile(p.first_row / kPanel + panel, step);
  store_codes<kBits>(tile, p.to_mxfp4, to);
  if (const int row = lane / Codes::kGroups; row < 8) {
    const int group = lane % Codes::kGroups;
    reinterpret_cast<std::uint32_t*>(to + Codes::kScalesOffset)[lane] =
        ptx::pack<Scale>(tile.scales[row][group], tile.scales[row + 8][group]);
  }
}

void quantise(const gpu::Queue& queue, Format scales, const PackParams& params) {
  const gpu::LaunchShape shape{dim3(params.rows / kPadding * params.matrix.steps()), kQuantisingWarps * gpu::kWarpSize,
                               kQuantisingWarps * sizeof(TileValues)};
  with_half_type(scales, [&](auto type) {
    with_bits(params.matrix.bits, [&](auto bits) {
      gpu::launch("quantise", quantise_kernel<decltype(type), decltype(bits)::value>, shape, queue, params);
    });
  });
}

}  // namespace

void pack(const gpu::Queue& queue, Precision precision, const PackParams& params) {
  if (params.matrix.bits != 0) return quantise(queue, precision.scales(), params);
  const std::int64_t chunks = std::int64_t{params.rows} * (params.matrix.columns / 8);
  const auto blocks = static_cast<unsigned>((chunks + kThreads - 1) / kThreads);
  with_type(precision.stored, [&](auto type) {
    gpu::launch("pack", pack_kernel<decltype(type)>, {dim3(blocks), kThreads}, queue, params);
  });
}

}  // namespace unspool::cuda
