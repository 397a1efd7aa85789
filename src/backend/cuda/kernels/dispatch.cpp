// Sends matrix products and attention to the kernels of a tier: simt (no tensor cores), mma (tensor cores) or wgmma
// (Hopper). A "streamed" product is decode's GEMV-style kernel, and a "tiled" one is a GEMM.

#include <algorithm>
#include <utility>

#include "backend/cuda/kernels/mma/kernels.h"
#include "backend/cuda/kernels/simt/kernels.h"
#include "backend/cuda/kernels/wgmma/kernels.h"

namespace unspool::cuda {

namespace {

/// Hopper's GEMM reads only 16-bit weights. Dequantising a weight for it pays from about this many rows.
bool may_expand(const gpu::Queue& queue, int rows) { return queue.limits.wgmma && rows > 256; }

bool is_quantised(const PackedParts& weight) { return std::ranges::all_of(weight, &PackedMatrix::is_quantised); }

/// False where Hopper's GEMM would not pay.
bool try_wgmma([[maybe_unused]] const gpu::Queue& queue, [[maybe_unused]] Format format,
               [[maybe_unused]] LinearParams params, [[maybe_unused]] const PackedParts& weight) {
#ifdef UNSPOOL_WGMMA
  params.weight.rows = weight.rows();
  if (!queue.limits.wgmma || !wgmma::pays(queue, params)) return false;
  if (is_quantised(weight)) {
    if (!may_expand(queue, params.rows)) return false;
    params.weight = {params.quantised_scratch, 0, params.weight.columns};
    for (const PackedMatrix& part : weight) {
      mma::expand(queue, format, part, params.weight.tile<std::uint16_t>(params.weight.panels(), 0));
      params.weight.rows += part.rows;
    }
  }
  wgmma::tiled_linear(queue, format, params);
  return true;
#else
  return false;
#endif
}

/// For a weight of floats, or of quantised parts, on tensor cores. False where each part needs a launch of its own.
bool try_at_once(const gpu::Queue& queue, Format format, SumOrder order, const LinearParams& params,
                 const PackedParts& weight, const NormParams*& input_norm) {
  const bool streamed = order == SumOrder::kSliced && mma::streams(queue, params.rows, weight);
  if (input_norm != nullptr && !(streamed && mma::can_fuse_norm(params))) {
    norm(queue, format, *std::exchange(input_norm, nullptr));
  }
  if (!streamed) return order == SumOrder::kWhole && try_wgmma(queue, format, params, weight);
  if (is_quantised(weight)) {
    mma::streamed_quantised_linear(queue, format, params, weight, input_norm);
  } else {
    mma::streamed_linear(queue, format, params, input_norm);
  }
  return true;
}

void simt_linear(const gpu::Queue& queue, Format format, SumOrder order, const LinearParams& params) {
  const bool quantised = params.weight.is_quantised();
  if (order == SumOrder::kSliced) {
    (quantised ? simt::streamed_quantised_linear : simt::streamed_linear)(queue, format, params);
  } else {
    (quantised ? simt::tiled_quantised_linear : simt::tiled_linear)(queue, format, params);
  }
}

}  // namespace

std::size_t quantised_scratch_bytes(const gpu::Queue& queue, Precision precision, const PackedParts& weight, int rows) {
  if (std::ranges::none_of(weight, &PackedMatrix::is_quantised)) return 0;
  if (!precision.tensor_cores) return simt::quantised_scratch_bytes(queue, weight.at[0], rows);
  return may_expand(queue, rows) ? weight.values() * bytes_of(precision.stored) : 0;
}

void linear(const gpu::Queue& queue, Precision precision, SumOrder order, LinearParams params,
            const PackedParts& weight, const NormParams* input_norm) {
  params.weight = weight.at[0];
  if (!precision.tensor_cores) {
    if (input_norm != nullptr) norm(queue, Format::kF32, *std::exchange(input_norm, nullptr));
  } else if (weight.count == 1 || is_quantised(weight)) {
    if (try_at_once(queue, precision.stored, order, params, weight, input_norm)) return;
  }
  for (const PackedMatrix& part : weight) {
    params.weight = part;
    if (weight.count > 1) {
      linear(queue, precision, order, params, {{part}}, std::exchange(input_norm, nullptr));
    } else if (precision.tensor_cores) {
      (part.is_quantised() ? mma::tiled_quantised_linear : mma::tiled_linear)(queue, precision.stored, order, params);
    } else {
      simt_linear(queue, precision.stored, order, params);
    }
    params.output.first_column += part.rows;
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
