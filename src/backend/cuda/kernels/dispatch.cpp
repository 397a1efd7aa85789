// Sends matrix products and attention to the kernels of a tier.

#include "backend/cuda/kernels/mma/kernels.h"
#include "backend/cuda/kernels/simt/kernels.h"
#include "backend/cuda/kernels/wgmma/kernels.h"

namespace unspool::cuda {

void linear(const gpu::Queue& queue, Precision precision, SumOrder order, const LinearParams& params,
            const NormParams* input_norm) {
  const bool streamed = order == SumOrder::kSliced && (!precision.tensor_cores || mma::streams(queue, params));
  const bool fused = precision.tensor_cores && streamed && mma::can_fuse_norm(params);
  if (input_norm != nullptr && !fused) norm(queue, precision.activations(), *input_norm);

#ifdef UNSPOOL_WGMMA
  if (precision.tensor_cores && queue.limits.wgmma && order == SumOrder::kWhole && wgmma::pays(queue, params)) {
    return wgmma::tiled_linear(queue, precision.stored, params);
  }
#endif
  if (precision.tensor_cores && streamed) {
    mma::streamed_linear(queue, precision.stored, params, fused ? input_norm : nullptr);
  } else if (precision.tensor_cores) {
    mma::tiled_linear(queue, precision.stored, order, params);
  } else if (streamed) {
    simt::streamed_linear(queue, precision.stored, params);
  } else {
    simt::tiled_linear(queue, precision.stored, params);
  }
}

void prompt_attention(const gpu::Queue& queue, Precision precision, const PromptAttentionParams& params) {
#ifdef UNSPOOL_WGMMA
  if (precision.tensor_cores && queue.limits.wgmma && params.attention.cache.head_size <= wgmma::kWidestHead) {
    return wgmma::prompt_attention(queue, precision.stored, params);
  }
#endif
  (precision.tensor_cores ? mma::prompt_attention : simt::prompt_attention)(queue, precision.stored, params);
}

void split_attention(const gpu::Queue& queue, Precision precision, const SplitAttentionParams& params) {
  (precision.tensor_cores ? mma::split_attention : simt::split_attention)(queue, precision.stored, params);
}

}  // namespace unspool::cuda
