#pragma once

// A product as the kernels see it: row-major, output[row][column] = rows[row] . columns[column]. BLAS's B gives the
// rows, and its A the columns.

#include <cuda_runtime.h>

#include <cstdint>

#include "unspool/gpu/gemm.h"
#include "unspool/gpu/runtime/call.h"

namespace unspool::gpu::gemm_kernels {

/// An operand, seen as `lines` vectors along K. Strides count values, and either line_stride or depth_stride is 1.
struct Lines {
  template <class T>
  __host__ __device__ const T* line(int batch, int index) const {
    return static_cast<const T*>(data) + batch * batch_stride + index * line_stride;
  }

  const void* data;
  int lines;
  std::int64_t line_stride;
  std::int64_t depth_stride;
  std::int64_t batch_stride;
  bool conjugate;
};

template <class Scalar>
struct Product {
  Lines rows;
  Lines columns;
  int depth;
  int batches;
  void* output;
  std::int64_t row_stride;
  std::int64_t batch_stride;
  Scalar alpha;
  Scalar beta;
  /// For 16-bit inputs: whether the output is fp32, and not their own format.
  bool wide_output;
};

using FloatProduct = Product<float>;

/// A block for each tile of each batch.
template <int kRows, int kColumns>
struct Tiling {
  template <class Scalar>
  static std::int64_t count(const Product<Scalar>& p) {
    return std::int64_t{(p.rows.lines + kRows - 1) / kRows} * ((p.columns.lines + kColumns - 1) / kColumns) * p.batches;
  }

  /// Tiles go in bands of rows, so that those running at once share their operands in the L2 cache.
  template <class Scalar>
  __device__ Tiling(const Product<Scalar>& p, unsigned block) {
    constexpr unsigned kBand = 16;
    const unsigned down = (p.rows.lines + kRows - 1) / kRows;
    const unsigned across = (p.columns.lines + kColumns - 1) / kColumns;
    const unsigned in_batch = block % (down * across);
    const unsigned top = in_batch / across / kBand * kBand;
    const unsigned height = down - top < kBand ? down - top : kBand;
    batch = static_cast<int>(block / (down * across));
    row = static_cast<int>(top + (in_batch - top * across) % height) * kRows;
    column = static_cast<int>((in_batch - top * across) / height) * kColumns;
  }

  int batch;
  int row;
  int column;
};

/// Copies an operand into lines along K that are `to.line_stride` long, with zeros after `depth`.
void repack(const Queue& queue, int value_bytes, const Lines& from, const Lines& to, int depth, int batches);

// T is F16 or BF16, or for simt float too. Each operand starts at a multiple of 16 bytes, and its strides other than 1
// are such multiples. For simt and mma its lines run along K, and the depth is a multiple of 8.

template <class T>
void simt_product(const Queue& queue, const FloatProduct& product);
template <class T>
void mma_product(const Queue& queue, const FloatProduct& product);
template <class T>
void wgmma_product(const Queue& queue, const FloatProduct& product);

/// For the integer, double and complex pairs, with any strides.
template <class In, class Out>
void generic_product(const Queue& queue, const Product<Out>& product);

}  // namespace unspool::gpu::gemm_kernels
