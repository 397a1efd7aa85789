#pragma once

#include "backend/cuda/kernels/norm.h"
#include "backend/cuda/kernels/types.h"
#include "unspool/gpu/runtime/stream.h"

namespace unspool::cuda {

/// The order of a sum along K, which a token's phase picks. Every kernel of a tier gives the same bits for the same
/// order.
enum class SumOrder {
  /// From first to last: the best for many rows.
  kWhole,
  /// kSlices ranges, each from first to last, and then their totals in order: a few rows need that parallelism.
  kSliced,
};

/// Only the output layer has codes of 6 bits, and it always takes the sliced order.
constexpr bool takes_whole_order(int bits) { return bits != 6; }

inline constexpr int kSlices = 8;

/// The first of a slice's steps along K. A slice may be empty.
__host__ __device__ constexpr int slice_start(int slice, int steps) { return slice * steps / kSlices; }

enum class Nonlinearity { kRelu, kGelu, kGeluTanh, kSilu };

/// What becomes of y = input * weight^T + bias.
struct LinearOutput {
  enum class Kind {
    /// y + addend, in fp32.
    kFloat,
    /// f(y), in the format of activations, as are the rest.
    kActivated,
    /// f(y[2i]) * y[2i + 1].
    kGated,
    /// y is queries, keys and values. The first two are rotated; queries go to `values` and the rest to the cache.
    kQueriesAndCache,
  };

  Kind kind;
  void* values;
  int stride;
  /// Padded with zeros. Either may be null.
  const float* bias;
  const float* addend;
  Nonlinearity nonlinearity;

  int heads;
  KvCacheLayer cache;
  const RowInput* inputs;
  const float2* turns;
  int rotary_pairs;
};

struct LinearParams {
  const void* input;
  int rows;
  PackedMatrix weight;
  LinearOutput output;
  /// Room for slice_scratch_values().
  float* slice_sums = nullptr;
  /// For a quantised weight in the whole order: room for quantised_scratch_bytes().
  void* quantised_scratch = nullptr;
};

/// A product with too few outputs to occupy the card gives each slice a block of its own. These are its most outputs.
inline int most_spread_outputs(const gpu::DeviceLimits& limits) { return limits.multiprocessors * 2 / 3 * 64 * 64; }
inline int slice_scratch_values(const gpu::DeviceLimits& limits) { return kSlices * most_spread_outputs(limits); }

/// What linear() needs for a quantised weight and up to `rows` rows.
std::size_t quantised_scratch_bytes(const gpu::Queue& queue, Precision precision, const PackedMatrix& weight, int rows);

/// `input_norm`, unless null, makes the input first: in the same kernel where there are few enough rows. Its own input
/// must not share memory with the output.
void linear(const gpu::Queue& queue, Precision precision, SumOrder order, const LinearParams& params,
            const NormParams* input_norm = nullptr);

}  // namespace unspool::cuda
