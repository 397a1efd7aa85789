// The streamed product for a 16-bit weight.

#include "backend/cuda/kernels/mma/float_stream.cuh"
#include "backend/cuda/kernels/mma/streamed_kernel.cuh"

namespace unspool::cuda::mma {

void streamed_linear(const gpu::Queue& queue, Format format, const LinearParams& params, const NormParams* input_norm) {
  // Two blocks on a multiprocessor read a large weight 7% faster. One with a deeper ring starts a small weight sooner.
  constexpr std::int64_t kLargeWeight = 30'000'000;
  const bool has_idle_room = params.weight.panels() * divide_up(params.rows, 8) <= queue.limits.multiprocessors;
  const int rows = std::min(params.rows, has_idle_room ? 8 : kMaxStreamedRows);
  with_half_type(format, [&](auto type) {
    using T = decltype(type);
    const auto launch = input_norm != nullptr ? launch_streams<FloatStream<T, kMaxFusedNormRows, true>, true>
                        : rows <= 4           ? launch_streams<FloatStream<T, 4>, true>
                        : rows <= 8           ? launch_streams<FloatStream<T, 8>, false>
                                              : launch_streams<FloatStream<T, kMaxStreamedRows>, false>;
    launch(queue, params, {{params.weight}}, input_norm, rows, kLargeWeight);
  });
}

}  // namespace unspool::cuda::mma
