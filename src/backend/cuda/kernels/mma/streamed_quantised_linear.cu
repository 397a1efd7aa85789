// The streamed product for a quantised weight, whose parts may differ in format.

#include "backend/cuda/kernels/mma/quantised_stream.cuh"
#include "backend/cuda/kernels/mma/streamed_kernel.cuh"

namespace unspool::cuda::mma {

void streamed_quantised_linear(const gpu::Queue& queue, Format format, const LinearParams& params,
                               const PackedParts& weight, const NormParams* input_norm) {
  // There are more instructions for each byte than in 16 bits, so a second block on a multiprocessor pays sooner.
  const std::int64_t kLargeWeight = knob("K_LARGE", 10) * 1'000'000;
  with_half_type(format, [&](auto type) {
    using T = decltype(type);
    const auto launch = input_norm != nullptr ? launch_streams<QuantisedStream<T, true>, true, kMostParts>
                                              : launch_streams<QuantisedStream<T>, false, kMostParts>;
    launch(queue, params, weight, input_norm, std::min(params.rows, QuantisedStream<T>::kMostRows), kLargeWeight);
  });
}

}  // namespace unspool::cuda::mma
