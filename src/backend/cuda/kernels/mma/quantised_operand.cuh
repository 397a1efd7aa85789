#pragma once

// Dequantises a tile into a tensor core's operand, in registers. Each value is code * scale, rounded once to T, so
// every kernel gives the bits that it would give for a 16-bit weight with those values.

#include "backend/cuda/kernels/quantised_tile.cuh"

namespace unspool::cuda::mma {

/// As the first operand of ptx::mma(), for one quarter of the tile.
template <class T, bool kMxfp4 = false, int kBits>
__device__ __forceinline__ uint4 quantised_operand(const LaneCodes<kBits>& codes, int quarter) {
  constexpr int kMantissaBits = std::is_same_v<T, gpu::F16> ? 10 : 7;
  constexpr std::uint32_t kExponentBias = std::is_same_v<T, gpu::F16> ? 15 : 127;
  constexpr std::uint32_t kBoth = 0x10001;
  constexpr std::uint32_t kMinusZero = 0x8000 * kBoth;
  const std::uint32_t scales = codes.scale_pair(quarter);
  std::uint32_t pairs[4];

  if constexpr (kMxfp4) {
    // A code's magnitude, as the end of the exponent and the start of the mantissa, reads as its value over this.
    constexpr std::uint32_t kRescale = ((2 * kExponentBias - 1) << kMantissaBits) * kBoth;
    using Codes = LaneCodes<kBits>;
    const std::uint32_t word = Codes::word(codes.first, quarter);
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const std::uint32_t magnitude = Codes::template field<3>(word, 4 * i, kMantissaBits - 1, 0);
      const std::uint32_t small = Codes::template field<1>(word, 4 * i + 3, 15, magnitude);
      pairs[i] = ptx::multiply_add_pairs<T>(ptx::multiply_add_pairs<T>(small, kRescale, kMinusZero),
                                            ptx::repeat_half(scales, i % 2), kMinusZero);
    }
  } else if constexpr (kBits <= kMantissaBits) {
    // This needs no conversion from integers. At the top of a mantissa, under the exponent of 2^bits, the stored bits
    // read as 1.5 * 2^bits + code. One multiply-add then scales that and takes away the offset.
    constexpr std::uint32_t kPower = ((kExponentBias + kBits) << kMantissaBits) * kBoth;
    constexpr std::uint32_t kMinusOffset = kMinusZero | kPower | kBoth << (kMantissaBits - 1);
    const std::uint32_t offsets = ptx::multiply_add_pairs<T>(scales, kMinusOffset, kMinusZero);
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      pairs[i] = ptx::multiply_add_pairs<T>(codes.template pair<kMantissaBits - kBits>(quarter, i, kPower),
                                            ptx::repeat_half(scales, i % 2), ptx::repeat_half(offsets, i % 2));
    }
  } else {
    // A byte is too long for bf16's mantissa. Its low seven bits make 128 + low, and its top bit picks -128 or -256 to
    // add to that.
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const std::uint32_t bytes = codes.byte_word(quarter, i) >> 8 * (i % 2);
      const std::uint32_t scale = ptx::repeat_half(scales, i % 2);
      const std::uint32_t offset = ptx::mask_xor(bytes, 0x80 * kBoth, 0xc380 * kBoth);
      pairs[i] = ptx::multiply_add_pairs<T>(ptx::mask_or(bytes, 0x7f * kBoth, 0x4300 * kBoth), scale,
                                            ptx::multiply_add_pairs<T>(offset, scale, kMinusZero));
    }
  }
  return {pairs[0], pairs[1], pairs[2], pairs[3]};
}

__device__ __forceinline__ const char* shared_pointer(ptx::SharedAddress address) {
  return ptx::shared_memory() + (address - ptx::shared_base());
}

}  // namespace unspool::cuda::mma
