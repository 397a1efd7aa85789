// Sends matrix products and attention to the kernels of a tier: simt (no tensor cores), mma (tensor cores) or wgmma
// (Hopper). A "streamed" product is decode's GEMV-style kernel, and a "tiled" one is a GEMM.

#include <string>

#include "backend/cuda/kernels/mma/kernels.h"
#include "backend/cuda/kernels/simt/kernels.h"
#include "backend/cuda/kernels/wgmma/kernels.h"
#include "unspool/error.h"

namespace unspool::cuda {

namespace {

/// Hopper's GEMM reads only 16-bit weights. Dequantising a weight for it pays from about this many rows.
bool may_expand(const gpu::Queue& queue, int rows) { return queue.limits.wgmma && rows > 256; }

void tensor_core_linear(const gpu::Queue& queue, Format format, SumOrder order, const LinearParams& params) {
#ifdef UNSPOOL_WGMMA
  if (queue.limits.wgmma && order == SumOrder::kWhole && wgmma::pays(queue, params)) {
    LinearParams wide = params;
    if (params.weight.bits != 0 && may_expand(queue, params.rows)) {
      wide.weight = mma::expand(queue, format, params.weight, params.quantised_scratch);
    }
    if (wide.weight.bits == 0) return wgmma::tiled_linear(queue, format, wide);
  }
#endif
  mma::tiled_linear(queue, format, order, params);
}

}  // namespace

std::size_t quantised_scratch_bytes(const gpu::Queue& queue, Precision precision, const PackedMatrix& weight,
                                    int rows) {
  if (weight.bits == 0) return 0;
  if (!precision.tensor_cores) return simt::quantised_scratch_bytes(queue, weight, rows);
  return may_expand(queue, rows) ? weight.values() * bytes_of(precision.stored) : 0;
}

void linear(const gpu::Queue& queue, Precision precision, SumOrder order, const LinearParams& params,
            const NormParams* input_norm) {
  if (order == SumOrder::kWhole && !takes_whole_order(params.weight.bits)) {
    throw Error("the GPU has no kernel for prompts with weights of " + std::to_string(params.weight.bits) + " bits");
  }
  const bool streamed = order == SumOrder::kSliced && (!precision.tensor_cores || mma::streams(queue, params));
  const bool fused = precision.tensor_cores && streamed && mma::can_fuse_norm(params);
  if (input_norm != nullptr && !fused) norm(queue, precision.activations(), *input_norm);

  const bool quantised = params.weight.bits != 0;
  if (precision.tensor_cores && streamed) {
    mma::streamed_linear(queue, precision.stored, params, fused ? input_norm : nullptr);
  } else if (precision.tensor_cores) {
    tensor_core_linear(queue, precision.stored, order, params);
  } else if (streamed) {
    (quantised ? simt::streamed_quantised_linear : simt::streamed_linear)(queue, precision.stored, params);
  } else {
    (quantised ? simt::tiled_quantised_linear : simt::tiled_linear)(queue, precision.stored, params);
  }
}

void prefill_attention(const gpu::Queue& queue, Precision precision, const PrefillAttentionParams& params) {
  if (params.attention.cache.is_wide()) {
    return (precision.tensor_cores ? mma::wide_prefill_attention : simt::wide_prefill_attention)(
        queue, precision.stored, params);
  }
#ifdef UNSPOOL_WGMMA
  if (precision.tensor_cores && queue.limits.wgmma && params.attention.cache.head_size <= wgmma::kWidestHead) {
    return wgmma::prefill_attention(queue, precision.stored, params);
  }
#endif
  (precision.tensor_cores ? mma::prefill_attention : simt::prefill_attention)(queue, precision.stored, params);
}

void decode_attention(const gpu::Queue& queue, Precision precision, const DecodeAttentionParams& params) {
  if (params.attention.cache.is_wide()) {
    return (precision.tensor_cores ? mma::wide_decode_attention : simt::wide_decode_attention)(queue, precision.stored,
                                                                                               params);
  }
  (precision.tensor_cores ? mma::decode_attention : simt::decode_attention)(queue, precision.stored, params);
}

}  // namespace unspool::cuda
