#pragma once

// Hopper's tier is the mma tier with its own kernels for products of more than a few rows, and for a prompt's
// attention. Its products have the bits of mma's, except those on 8-bit tensor cores.

#include "backend/cuda/kernels/attention.h"
#include "backend/cuda/kernels/linear.h"

namespace unspool::cuda::wgmma {

/// How a product is cut up. None of it changes a result.
struct Tiling {
  static constexpr int kTallRows = 128;

  /// Of a tile. A tall one has 128, 192 or 256 columns. A skinny one has 16, 32 or 64 rows, and 64 or 128 columns.
  int rows;
  int columns;
  /// kSlices where each slice of K has tiles of its own, and otherwise 1.
  int slices = 1;
  /// These two are for skinny tiles: the most that a block may take, and how many blocks share a multiprocessor.
  int shared_bytes = 0;
  int sharing = 1;

  bool is_tall() const { return rows == kTallRows; }
};

/// Sliced rows rule out the widest tile. With more rows than this in the whole order, that costs more than reading the
/// weight again, which so many rows do anyway.
inline constexpr int kMostRowsBesideSliced = 3072;

/// The one that should be fastest.
Tiling choose_tiling(const gpu::DeviceLimits& limits, const LinearParams& params);
void linear(const gpu::Queue& queue, Format format, const LinearParams& params, const Tiling& tiling);

/// With slices, these write each slice's sums, as mma::to_slice_sums() says. Tall tiles need a 16-bit weight, and keep
/// a second set of sums for sliced rows, which leaves no room for 256 columns.
void tall_linear(const gpu::Queue& queue, Format format, const LinearParams& params, const Tiling& tiling);
void skinny_linear(const gpu::Queue& queue, Format format, const LinearParams& params, const Tiling& tiling);
template <class T>
void skinny_quantised_linear(const gpu::Queue& queue, const LinearParams& params, const Tiling& tiling);

/// Whether a weight's products run on 8-bit tensor cores. Those sum in the whole order in either phase. A scale must
/// last for a stage, and a row of inputs must fit in shared memory.
inline bool has_fp8_product(const PackedMatrix& weight) {
  return weight.is_quantised() && weight.tiles.kind == CodeKind::kE4M3 && weight.tiles.block_shift > 0 &&
         weight.columns <= 1 << 16;
}

/// A product's inputs as E4M3, in the order in which a weight's tiles have their columns, and a scale for each row.
struct Fp8Inputs {
  static std::size_t bytes(int rows, int columns) { return std::size_t{1} * rows * (columns + sizeof(float)); }
  __host__ __device__ static Fp8Inputs in_scratch(const LinearParams& p) {
    auto* codes = static_cast<char*>(p.quantised_scratch);
    return {codes, reinterpret_cast<float*>(codes + std::size_t{1} * p.rows * p.weight.columns)};
  }

  char* codes;
  float* scales;
};

/// Fills Fp8Inputs::in_scratch(), which the other two read. The norm is as for cuda::linear(). Scales by block leave no
/// room for tall tiles of more than 128 columns.
void round_inputs_to_fp8(const gpu::Queue& queue, Format format, const LinearParams& params,
                         const NormParams* input_norm);
void tall_fp8_linear(const gpu::Queue& queue, Format format, const LinearParams& params, const Tiling& tiling);
void skinny_fp8_linear(const gpu::Queue& queue, Format format, const LinearParams& params, const Tiling& tiling);

/// Whether prefill_attention() takes it. Only the model decides, because its sums differ from mma's.
inline bool has_attention(const PrefillAttentionParams& params) {
  const AttentionParams& p = params.attention;
  return params.causal && p.bias.table == nullptr && !p.cache.is_wide() && !p.cache.is_fp8;
}

void prefill_attention(const gpu::Queue& queue, Format format, const PrefillAttentionParams& params);

}  // namespace unspool::cuda::wgmma
