#include "gpu/sort/radix_passes.cuh"

namespace unspool::gpu::radix {
namespace {

template <class Bits, class Value>
PassKernel<Bits> medium_or_large(Tiles tiles) {
  if constexpr (sizeof(Bits) >= 4) {
    if (tiles == Tiles::kLarge) return pass_kernel<Tiles::kLarge, Bits, Value>();
  }
  return pass_kernel<Tiles::kMedium, Bits, Value>();
}

template <class Bits>
PassKernel<Bits> choose_kernel(const Job& job) {
  const auto [bytes, alignment] = job.arrays.value_type;
  if (job.tiles != Tiles::kSmall) {
    if (bytes == 0) return medium_or_large<Bits, NoValue>(job.tiles);
    if (bytes == 4 && alignment == 4) return medium_or_large<Bits, std::uint32_t>(job.tiles);
    if (bytes == 8 && alignment == 8) return medium_or_large<Bits, std::uint64_t>(job.tiles);
  }
  return bytes == 0 ? pass_kernel<Tiles::kSmall, Bits, NoValue>() : pass_kernel<Tiles::kSmall, Bits, AnyValue>();
}

}  // namespace

void run(Call& call, const Job& job) {
  with_bits(job.arrays.key_type.bytes, [&](auto bits) { run_passes(call, job, choose_kernel<decltype(bits)>(job)); });
}

}  // namespace unspool::gpu::radix
