#include "gpu/sort/radix_passes.cuh"

namespace unspool::gpu::radix {
namespace {

/// Keys of 1 and 2 bytes have fewer kernels, to keep the build short.
template <class Bits, class Value>
PassKernel<Bits> kernel_for(Tiles tiles) {
  constexpr bool kCommon = sizeof(Bits) >= 4;
  using SmallValue = std::conditional_t<kCommon || std::is_same_v<Value, NoValue>, Value, AnyValue>;
  if (tiles == Tiles::kSmall) return pass_kernel<Tiles::kSmall, Bits, SmallValue>();
  if constexpr (kCommon) {
    if (tiles == Tiles::kLarge) return pass_kernel<Tiles::kLarge, Bits, Value>();
  }
  return pass_kernel<Tiles::kMedium, Bits, Value>();
}

template <class Bits>
PassKernel<Bits> choose_kernel(const Job& job) {
  const ValueType value = job.arrays.value_type;
  if (value.bytes == 0) return kernel_for<Bits, NoValue>(job.tiles);
  if (value.bytes == 4 && value.alignment == 4) return kernel_for<Bits, std::uint32_t>(job.tiles);
  if (value.bytes == 8 && value.alignment == 8) return kernel_for<Bits, std::uint64_t>(job.tiles);
  return pass_kernel<Tiles::kSmall, Bits, AnyValue>();
}

}  // namespace

void run(Call& call, const Job& job) {
  with_bits(job.arrays.key_type.bytes, [&](auto bits) { run_passes(call, job, choose_kernel<decltype(bits)>(job)); });
}

}  // namespace unspool::gpu::radix
