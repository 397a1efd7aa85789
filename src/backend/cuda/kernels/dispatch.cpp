// Sends matrix products and attention to the kernels of a tier: simt (no tensor cores), mma (tensor cores) or wgmma
// (Hopper). A "streamed" product is decode's GEMV-style kernel, and a "tiled" one is a GEMM.

#include <algorithm>
#include <utility>

#include "backend/cuda/kernels/mma/kernels.h"
#include "backend/cuda/kernels/simt/kernels.h"
#include "backend/cuda/kernels/wgmma/kernels.h"

namespace unspool::cuda {

namespace {

/// Hopper's tall tiles take only 16-bit weights. Dequantising a weight for them pays from about this many rows.
bool may_expand(const gpu::Queue& queue, int rows) { return queue.limits.wgmma && rows > 448; }

bool is_quantised(const PackedParts& weight) { return std::ranges::all_of(weight, &PackedMatrix::is_quantised); }

bool has_fp8_product(const gpu::Queue& queue, const PackedParts& weight) {
  return queue.limits.wgmma && std::ranges::any_of(weight, wgmma::has_fp8_product);
}

/// Whether a split-K product takes the streamed kernel instead of a tiled one. Beyond eight rows a streamed block reads
/// more input than weights, which pays only while the product is small. A quantised one gets there sooner, and
/// Hopper's skinny tiles take over sooner still.
bool streams(const gpu::Queue& queue, int rows, const PackedParts& weight) {
  const bool is_quantised = weight.at[0].is_quantised();
  const std::int64_t tiles =
      weight.values() / PackedMatrix::kTileValues * divide_up(rows, is_quantised ? 8 : mma::kMaxStreamedRows);
  const std::int64_t each = (tiles + queue.limits.multiprocessors - 1) / queue.limits.multiprocessors;
  if (queue.limits.wgmma) return rows <= 2 || each <= (rows <= 4 ? 128 : rows <= 8 ? 100 : 24);
  return rows <= (is_quantised ? 5 : 8) || each <= 64;
}

/// Whether one launch should take rows in both orders, and so read the weight once.
bool mixes_orders(const gpu::Queue& queue, Precision precision, const LinearParams& params, const PackedParts& weight) {
  if (!precision.tensor_cores) return false;
  const int whole_rows = params.rows - params.sliced_rows;
  if (queue.limits.wgmma) return whole_rows <= wgmma::kMostRowsBesideSliced;
  return is_quantised(weight) || whole_rows <= mma::kMostRowsBesideSliced;
}

/// The rows in the whole order.
LinearParams after_sliced_rows(LinearParams params, Precision precision) {
  const std::ptrdiff_t skipped = std::exchange(params.sliced_rows, 0);
  const int bytes = bytes_of(precision.activations());
  LinearOutput& out = params.output;
  params.rows -= static_cast<int>(skipped);
  params.input = static_cast<const char*>(params.input) + skipped * params.weight.columns * bytes;
  const int output_bytes = out.kind == LinearOutput::Kind::kFloat ? bytes_of(Format::kF32) : bytes;
  out.values = static_cast<char*>(out.values) + skipped * out.stride * output_bytes;
  if (out.addend != nullptr) out.addend += skipped * out.stride;
  if (out.inputs != nullptr) out.inputs += skipped;
  if (out.turns != nullptr) out.turns += skipped * out.turn_stride;
  return params;
}

void streamed_linear(const gpu::Queue& queue, Format format, const LinearParams& params, const PackedParts& weight,
                     const NormParams* input_norm) {
  if (input_norm != nullptr && !mma::can_fuse_norm(params)) norm(queue, format, *std::exchange(input_norm, nullptr));
  if (is_quantised(weight)) return mma::streamed_quantised_linear(queue, format, params, weight, input_norm);
  mma::streamed_linear(queue, format, params, input_norm);
}

/// Dequantises all the parts into one weight in the scratch memory.
PackedMatrix expanded(const gpu::Queue& queue, Format format, const LinearParams& params, const PackedParts& weight) {
  PackedMatrix all{params.quantised_scratch, 0, params.weight.columns};
  for (const PackedMatrix& part : weight) {
    mma::expand(queue, format, part, all.tile<std::uint16_t>(all.panels(), 0));
    all.rows += part.rows;
  }
  return all;
}

void simt_linear(const gpu::Queue& queue, Format format, const LinearParams& params) {
  const bool quantised = params.weight.is_quantised();
  if (params.order() == SumOrder::kSliced) {
    (quantised ? simt::streamed_quantised_linear : simt::streamed_linear)(queue, format, params);
  } else {
    (quantised ? simt::tiled_quantised_linear : simt::tiled_linear)(queue, format, params);
  }
}

void tiled_linear(const gpu::Queue& queue, Format format, const LinearParams& params) {
  if (queue.limits.wgmma) return wgmma::linear(queue, format, params, wgmma::choose_tiling(queue.limits, params));
  (params.weight.is_quantised() ? mma::tiled_quantised_linear : mma::tiled_linear)(queue, format, params);
}

}  // namespace

std::size_t quantised_scratch_bytes(const gpu::Queue& queue, Precision precision, const PackedParts& weight, int rows) {
  if (std::ranges::none_of(weight, &PackedMatrix::is_quantised)) return 0;
  if (!precision.tensor_cores) return simt::quantised_scratch_bytes(queue, weight.at[0], rows);
  const std::size_t inputs = has_fp8_product(queue, weight) ? wgmma::Fp8Inputs::bytes(rows, weight.at[0].columns) : 0;
  const bool expands = may_expand(queue, rows) && (inputs == 0 || weight.count > 1);
  return std::max<std::size_t>(inputs, expands ? weight.values() * bytes_of(precision.stored) : 0);
}

void linear(const gpu::Queue& queue, Precision precision, LinearParams params, const PackedParts& weight,
            const NormParams* input_norm) {
  params.weight = weight.at[0];
  const bool has_fp8 = precision.tensor_cores && has_fp8_product(queue, weight);
#ifdef UNSPOOL_WGMMA
  if (has_fp8 && weight.count == 1) {
    params.sliced_rows = 0;
    wgmma::round_inputs_to_fp8(queue, precision.stored, params, input_norm);
    return tiled_linear(queue, precision.stored, params);
  }
#endif
  const bool is_uniform = precision.tensor_cores && !has_fp8 && (weight.count == 1 || is_quantised(weight));
  if (is_uniform && params.sliced_rows == params.rows && streams(queue, params.rows, weight)) {
    return streamed_linear(queue, precision.stored, params, weight, input_norm);
  }
  if (input_norm != nullptr) norm(queue, precision.activations(), *input_norm);
  if (params.has_both_orders() && !mixes_orders(queue, precision, params, weight)) {
    const LinearParams rest = after_sliced_rows(params, precision);
    params.rows = params.sliced_rows;
    linear(queue, precision, params, weight);
    return linear(queue, precision, rest, weight);
  }
  if (is_uniform && is_quantised(weight) && may_expand(queue, params.rows)) {
    params.weight = expanded(queue, precision.stored, params, weight);
    return tiled_linear(queue, precision.stored, params);
  }
  if (weight.count == 1) return (precision.tensor_cores ? tiled_linear : simt_linear)(queue, precision.stored, params);
  for (const PackedMatrix& part : weight) {
    linear(queue, precision, params, {{part}});
    params.output.first_column += part.rows;
  }
}

void prefill_attention(const gpu::Queue& queue, Precision precision, const PrefillAttentionParams& params) {
  if (params.attention.cache.is_wide()) {
    return (precision.tensor_cores ? mma::wide_prefill_attention : simt::wide_prefill_attention)(
        queue, precision.stored, params);
  }
#ifdef UNSPOOL_WGMMA
  if (precision.tensor_cores && queue.limits.wgmma && wgmma::has_attention(params)) {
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
