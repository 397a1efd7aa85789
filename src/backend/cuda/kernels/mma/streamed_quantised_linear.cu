// The streamed product for a quantised weight, whose parts may differ in format.

#include "backend/cuda/kernels/mma/quantised_stream.cuh"
#include "backend/cuda/kernels/mma/streamed_kernel.cuh"

namespace unspool::cuda::mma {

void streamed_quantised_linear(const gpu::Queue& queue, Format format, const LinearParams& params,
                               const PackedParts& weight, const NormParams* input_norm) {
  // There are more instructions for each byte than in 16 bits, so a second block on a multiprocessor pays sooner.
  constexpr std::int64_t kLargeWeight = 10'000'000;
  using Id = quant::FormatId;
  with_half_type(format, [&](auto type) {
    // GGUF's usual files have values in Q6_K beside queries and keys in the other.
    with_common_formats<FormatList<Id::kQ4K, Id::kQ6K>, FormatList<Id::kQ5K, Id::kQ6K>>(weight, [&](auto formats) {
      using Plain = QuantisedStream<decltype(type), decltype(formats)>;
      using Fused = QuantisedStream<decltype(type), decltype(formats), true>;
      const auto launch = input_norm != nullptr ? launch_streams<Fused, true> : launch_streams<Plain, false>;
      launch(queue, params, weight, input_norm, std::min(params.rows, Plain::kMostRows), kLargeWeight);
    });
  });
}

}  // namespace unspool::cuda::mma
