#pragma once

// What the kernels and the host both know about device memory. The device code is C++17, so it shares few
// headers with the engine.
//
// A pass is one run of the model over a batch of rows, with one row for each token. A matrix of activations is
// row-major, and its rows are padded to a multiple of kPadding values. Whoever writes a row writes zeros to its
// padding.

#include <cuda_runtime.h>

#include <cstdint>

#include "backend/cuda/kernels/quantised/tile_layout.h"
#include "unspool/gpu/half.h"

namespace unspool::cuda {

inline constexpr int kPadding = 64;
inline constexpr int kPageTokens = 16;
/// Wider heads, and all latents, take the wide attention kernels.
inline constexpr int kMaxHeadSize = 256;
inline constexpr int kMaxWideValueSize = 512;
inline constexpr int kMaxWideKeySize = 576;

__host__ __device__ constexpr int divide_up(int value, int divisor) { return (value + divisor - 1) / divisor; }
__host__ __device__ constexpr int padded(int width) { return divide_up(width, kPadding) * kPadding; }

enum class Format { kF16, kBF16, kF32 };

constexpr int bytes_of(Format format) { return format == Format::kF32 ? 4 : 2; }

struct Precision {
  /// The format of the weights and of the KV cache.
  Format stored;
  bool tensor_cores;

  /// The format of what enters a matrix product or attention. Residuals and logits are always fp32.
  Format activations() const { return tensor_cores ? stored : Format::kF32; }
};

/// Each calls `function` with a value of the type that `format` names.
template <class Function>
void with_half_type(Format format, Function function) {
  if (format == Format::kF16) return function(gpu::F16{});
  function(gpu::BF16{});
}

template <class Function>
void with_type(Format format, Function function) {
  if (format == Format::kF32) return function(float{});
  with_half_type(format, function);
}

/// Calls `function` with a value of the stored type and one of the activations' type.
template <class Function>
void with_types(Precision precision, Function function) {
  if (precision.tensor_cores) return with_half_type(precision.stored, [&](auto type) { function(type, type); });
  with_type(precision.stored, [&](auto type) { function(type, float{}); });
}

/// A value of a KV cache in FP8 (base/quant/e4m3.h).
struct E4M3 {
  std::uint8_t bits;
};

/// A weight of [outputs][K], stored as panels of 16 rows. A panel is a run of swizzled tiles (gpu/gemm/tile.cuh), one
/// for each "step" of 64 columns along K. So a warp streams a panel as one contiguous range, and a plain copy makes it
/// ready for the tensor cores. A quantised weight has the tiles of quantised/tile_layout.h instead. Padding is zero.
struct PackedMatrix {
  static constexpr int kPanelRows = 16;
  static constexpr int kTileValues = kPanelRows * kPadding;

  void* data;
  /// Both are multiples of kPadding.
  int rows;
  int columns;
  TileLayout tiles{};

  __host__ __device__ bool is_quantised() const { return tiles.bytes != 0; }
  __host__ __device__ int panels() const { return rows / kPanelRows; }
  __host__ __device__ int steps() const { return columns / kPadding; }
  __host__ __device__ std::int64_t values() const { return std::int64_t{rows} * columns; }

  std::int64_t bytes(Format format) const {
    return is_quantised() ? std::int64_t{panels()} * panel_bytes() : values() * bytes_of(format);
  }
  /// With room for the word that a kernel may read past the last tile.
  std::int64_t allocated_bytes(Format format) const { return bytes(format) + (is_quantised() ? 16 : 0); }

  // These four are for a quantised weight.
  __host__ __device__ int blocks() const { return ((steps() - 1) >> tiles.block_shift) + 1; }
  __host__ __device__ int panel_bytes() const { return steps() * tiles.bytes + blocks() * tiles.tail_bytes; }
  __host__ __device__ char* quantised_tile(int panel, int step) const {
    return static_cast<char*>(data) + std::int64_t{panel} * panel_bytes() + step * tiles.bytes;
  }
  __host__ __device__ char* tail(int panel, int step) const {
    return quantised_tile(panel, steps()) + (step >> tiles.block_shift) * tiles.tail_bytes;
  }

  template <class T>
  __host__ __device__ T* tile(int panel, int step) const {
    return static_cast<T*>(data) + (std::int64_t{panel} * steps() + step) * kTileValues;
  }
};

inline constexpr int kMostParts = 3;

/// One product's weight, as runs of outputs that differ in format. Most have one.
struct PackedParts {
  PackedMatrix at[kMostParts];
  int count = 1;

  const PackedMatrix* begin() const { return at; }
  const PackedMatrix* end() const { return at + count; }
  int rows() const { return at[0].rows + at[1].rows + at[2].rows; }
  std::int64_t values() const { return std::int64_t{rows()} * at[0].columns; }
};

/// Weights of one shape, such as a layer's experts, as one matrix in which they follow each other.
struct PackedStack {
  PackedMatrix all;
  /// A multiple of kPadding.
  int rows_each;
  /// One for each row of `all`, or null.
  const float* bias;

  __host__ __device__ int count() const { return all.rows / rows_each; }
  __host__ __device__ int panels_each() const { return rows_each / PackedMatrix::kPanelRows; }
};

/// One layer of the paged KV cache, as [page][KV head][keys, values][token][head_size].
struct KvCacheLayer {
  void* data;
  int kv_heads;
  int head_size;
  /// From one page to the next. An encoder's heads may leave the end of a page unused.
  std::int64_t page_values;
  /// Above 0 for a latent: a page has only the keys of one head, which start with a value of this size.
  int latent_size;
  /// Its values are E4M3, and not in Precision::stored. Such a layer is not wide, and has heads of a multiple of 16.
  bool is_fp8;

  __host__ __device__ int value_size() const { return latent_size > 0 ? latent_size : head_size; }
  __host__ __device__ bool is_wide() const { return latent_size > 0 || head_size > kMaxHeadSize; }

  /// Where in a page one head's tokens start. `part` is 0 for keys and 1 for values.
  __host__ __device__ int run_start(int kv_head, int part) const {
    return (kv_head * 2 + part) * kPageTokens * head_size;
  }

  template <class T>
  __host__ __device__ T* tokens(int page, int kv_head, int part) const {
    return static_cast<T*>(data) + page * page_values + run_start(kv_head, part);
  }
};

/// One token of a pass.
struct RowInput {
  int token;
  /// The slot on the device where an earlier step left this row's token, or -1 to use `token`.
  int token_slot;
  int position;
  /// The KV cache page that takes its key and value, or -1 in a row that only pads a CUDA graph's fixed size.
  int page;
  /// As in Span.
  int is_long;
};

}  // namespace unspool::cuda
