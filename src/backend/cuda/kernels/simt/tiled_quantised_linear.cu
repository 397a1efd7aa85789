// The GEMM of prefill for a quantised weight, without tensor cores. Cards with the dp4a instruction go on to
// byte_linear.cu, and older ones run the kernel here.

#include "backend/cuda/kernels/quantised_tile.cuh"
#include "backend/cuda/kernels/simt/byte_linear.h"
#include "backend/cuda/kernels/simt/kernels.h"
#include "backend/cuda/kernels/simt/quantised_epilogue.cuh"
#include "backend/cuda/kernels/simt/tiled_product.cuh"
#include "unspool/gpu/ptx/occupancy.h"
#include "unspool/gpu/runtime/launch.h"

namespace unspool::cuda::simt {
namespace {

/// Eight weights of a row: the same pair of four neighbouring lanes.
template <int kBits>
struct QuantisedChunk {
  __device__ __forceinline__ float4 half(int which) const {
    const std::uint32_t first = words[2 * which] >> shift;
    const std::uint32_t second = words[2 * which + 1] >> shift;
    return {weight(first), weight(first >> 16), weight(second), weight(second >> 16)};
  }

  /// The lowest mantissa bit of 2^23 is worth 1, so ORing a code in makes it a float without a conversion.
  __device__ __forceinline__ float weight(std::uint32_t word) const {
    const float carried = __uint_as_float(ptx::mask_or(word, (1U << kBits) - 1, 0x4b000000));
    return (carried - (0x1p23F + (1 << (kBits - 1)))) * __uint_as_float(scale << 16);
  }

  std::uint32_t words[4];
  std::uint32_t scale;
  int shift;
};

/// The main loop's loader for a quantised weight. A step of that loop is a quarter of a tile.
template <int kBits>
class QuantisedReader {
 public:
  __device__ QuantisedReader(const PackedMatrix& weight, int row, int half)
      : codes_(ptx::pinned<char>(weight.quantised_tile(row / PackedMatrix::kPanelRows, 0) + codes_at(row, half))),
        to_scale_(Codes::kScalesOffset + row % 8 * 4 * Codes::kGroups + row / 8 % 2 * 2 - codes_at(row, half)),
        shift_(row / 8 % 2 * kBits + (kBits == 4 ? 8 * half : 0)) {}

  __device__ __forceinline__ QuantisedChunk<kBits> operator()(int step) const {
    const int quarter = step & 3;
    const int tile_at = (step >> 2) * PackedMatrix::quantised_tile_bytes(kBits);
    const int quarter_at = kBits == 4 ? 4 * quarter : quarter / 2 * Codes::kSecondOffset + quarter % 2 * 8;
    const auto* words = reinterpret_cast<const std::uint32_t*>(codes_ + (tile_at + quarter_at));
    const int group_at = kBits == 4 ? quarter / 2 * 4 : 0;
    const auto* scale = reinterpret_cast<const std::uint16_t*>(codes_ + (tile_at + group_at + to_scale_));
    // The next quarters read the same lines again, so these loads go through the multiprocessor's L1 cache.
    return {
        {ptx::load_input(words), ptx::load_input(words + 4), ptx::load_input(words + 8), ptx::load_input(words + 12)},
        ptx::load_input(scale),
        shift_};
  }

 private:
  using Codes = LaneCodes<kBits>;

  __device__ static int codes_at(int row, int half) { return row % 8 * 64 + (kBits == 8 ? 4 * half : 0); }

  const char* codes_;
  int to_scale_;
  int shift_;
};

/// GEMM in fp32 for a quantised weight: input * weight^T and its epilogue.
///
/// A block makes one tile of the output, and a thread keeps 4 x 4 or 8 x 8 of its sums in registers. Steps of 16 along
/// K pass through a double buffer in shared memory, with one barrier a step, and each weight is dequantised on its way
/// there. The rate of fp32 multiply-adds is the limit. Cards from Volta on run this only under the limits of an older
/// card, and their code needs more registers, so it gets the looser launch bound.
template <int kBits, class Shape>
__global__ void __launch_bounds__(Shape::kThreads, ptx::kBeforeVolta ? Shape::kBlocks : 1)
    tiled_quantised_kernel(QuantisedParams p) {
  tiled_product<Shape, QuantisedReader<kBits>>(p,
                                               [&](int column, auto function) { with_epilogue(p, column, function); });
}

}  // namespace

std::size_t quantised_scratch_bytes(const gpu::Queue& queue, const PackedMatrix& weight, int rows) {
  return multiplies_bytes(queue.limits) ? byte_scratch_bytes(weight, rows) : 0;
}

void tiled_quantised_linear(const gpu::Queue& queue, Format format, const LinearParams& params) {
  const int bits = params.weight.bits;
  if (bits != 4 && bits != 8) {
    throw Error("a prompt's matrix product takes codes of 4 or 8 bits, not " + std::to_string(bits));
  }
  if (multiplies_bytes(queue.limits)) return byte_linear(queue, format, params);
  gpu::simt::with_best_shape(params.rows, params.weight.rows, 1, queue.limits, [&](auto shape, unsigned tiles) {
    using Shape = decltype(shape);
    gpu::launch("simt::tiled_quantised_linear",
                bits == 4 ? tiled_quantised_kernel<4, Shape> : tiled_quantised_kernel<8, Shape>,
                {dim3(tiles), Shape::kThreads, gpu::simt::kSharedBytes<Shape>}, queue, QuantisedParams{params, format});
  });
}

}  // namespace unspool::cuda::simt
