#pragma once

#include "backend/cuda/kernels/norm.h"
#include "backend/cuda/kernels/types.h"
#include "unspool/gpu/runtime/stream.h"

namespace unspool::cuda {

/// The order of a sum along K. Floating-point addition is not associative, so the order follows from a token's phase
/// and never from the size of the batch. Every kernel of a tier gives the same bits for the same order.
enum class SumOrder {
  /// One sum from first to last, for prefill: the best for many rows.
  kWhole,
  /// Split-K, for decode: kSlices ranges, each from first to last, and then their totals in order. A few rows need that
  /// parallelism.
  kSliced,
};

inline constexpr int kSlices = 8;

/// The first of a slice's steps along K. A slice may be empty.
__host__ __device__ constexpr int slice_start(int slice, int steps) { return slice * steps / kSlices; }

/// A product's epilogue takes all but the last two.
enum class Nonlinearity { kRelu, kGelu, kGeluTanh, kSilu, kNone, kSigmoid, kTanh };

/// The epilogue: what becomes of y = input * weight^T + bias.
struct LinearOutput {
  enum class Kind {
    /// y * scale + addend, in fp32.
    kFloat,
    /// f(y). This kind and the next two write `values` in the format of activations.
    kActivated,
    /// f(y[2i]) * y[2i + 1].
    kGated,
    /// y is queries, keys and values. Queries and keys get the rotary embedding (RoPE). Queries then go to `values`,
    /// and keys and values to the KV cache.
    kQueriesAndCache,
  };

  Kind kind;
  void* values;
  int stride;
  /// Padded with zeros. Either may be null.
  const float* bias;
  const float* addend;
  Nonlinearity nonlinearity;

  // The rest serve kQueriesAndCache. `turns` holds each row's rotary cosines and sines, which embed() writes.
  int heads;
  KvCacheLayer cache;
  const RowInput* inputs;
  const float2* turns;
  int rotary_pairs;
  int turn_stride;

  float scale = 1;
  /// Where the weight's first output goes, for one of several parts.
  int first_column = 0;
};

struct LinearParams {
  const void* input;
  int rows;
  /// What a kernel multiplies. linear() sets it.
  PackedMatrix weight;
  LinearOutput output;
  /// Room for slice_scratch_values().
  float* slice_sums = nullptr;
  /// For a quantised weight: room for quantised_scratch_bytes().
  void* quantised_scratch = nullptr;
  /// Whether the kernels before this one leave memory idle, as a delta net does for a few rows. It changes no result.
  bool follows_lull = false;
  /// So many rows, from the first on, sum in the sliced order, and the rest in the whole order.
  int sliced_rows = 0;

  bool has_both_orders() const { return sliced_rows > 0 && sliced_rows < rows; }
  /// That of the first row.
  SumOrder order() const { return sliced_rows > 0 ? SumOrder::kSliced : SumOrder::kWhole; }
};

/// A split-K product with too few outputs to occupy the card gives each slice blocks of its own. This is the largest
/// number of outputs for which it may do so. Hopper's tiles are larger, so more outputs are too few.
inline int most_spread_outputs(const gpu::DeviceLimits& limits) {
  return limits.wgmma ? limits.multiprocessors * 64 * 128 : limits.multiprocessors * 2 / 3 * 64 * 64;
}
inline int slice_scratch_values(const gpu::DeviceLimits& limits) { return kSlices * most_spread_outputs(limits); }

/// The scratch memory that linear() needs for a quantised weight and up to `rows` rows.
std::size_t quantised_scratch_bytes(const gpu::Queue& queue, Precision precision, const PackedParts& weight, int rows);

/// Runs a linear layer on the kernel that suits the tier and the shape. If `input_norm` is given, that norm first makes
/// the layer's input, inside the same kernel where there are few enough rows. The norm's own input must not share
/// memory with the layer's output.
void linear(const gpu::Queue& queue, Precision precision, LinearParams params, const PackedParts& weight,
            const NormParams* input_norm = nullptr);

}  // namespace unspool::cuda
