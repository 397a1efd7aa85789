#pragma once

// A product as the kernels see it: row-major, output[row][column] = rows[row] . columns[column]. BLAS's B gives the
// rows, and its A the columns.
//
// Except in generic_product(), a complex line is two real ones: its real parts, and then its imaginary parts. Each
// 2 x 2 sums then make one output.

#include <cuda_runtime.h>

#include <cstdint>
#include <cstring>
#include <type_traits>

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

/// What the kernels add real values of type T in.
template <class T>
using SumOf = std::conditional_t<sizeof(T) == 1, std::int32_t, std::conditional_t<sizeof(T) == 8, double, float>>;

/// An output's type, given that of the inputs. It is chosen at run time, so that the main loops are compiled once.
enum class OutputKind : std::uint8_t { kSums, kHalves, kFloatsOfIntegers, kComplex };

struct Destination {
  template <class Out>
  static Destination of(const GemmOutput<Out>& output, OutputKind kind, GemmScalar<Out> alpha, GemmScalar<Out> beta) {
    Destination made{output.data, output.leading, output.batch_stride, kind, {}, {}};
    std::memcpy(made.alpha_bytes, &alpha, sizeof alpha);
    std::memcpy(made.beta_bytes, &beta, sizeof beta);
    return made;
  }

  template <class Scalar>
  __host__ __device__ Scalar alpha() const {
    return scalar<Scalar>(alpha_bytes);
  }

  template <class Scalar>
  __host__ __device__ Scalar beta() const {
    return scalar<Scalar>(beta_bytes);
  }

  template <class Scalar>
  __host__ __device__ static Scalar scalar(const std::uint64_t* bytes) {
    Scalar value{};
    memcpy(static_cast<void*>(&value), bytes, sizeof value);
    return value;
  }

  void* data;
  std::int64_t row_stride;
  std::int64_t batch_stride;
  OutputKind kind;
  std::uint64_t alpha_bytes[2];
  std::uint64_t beta_bytes[2];
};

/// One slice along K of one batch.
struct Part {
  int batch;
  int first_k;
  int depth;
};

struct Product {
  /// The output has a batch for each part.
  __host__ __device__ int parts() const { return batches * slices; }

  __device__ Part part(int index) const {
    if (slices == 1) return {index, 0, depth};
    const int first_k = index % slices * slice_depth;
    return {index / slices, first_k, depth - first_k < slice_depth ? depth - first_k : slice_depth};
  }

  Lines rows;
  Lines columns;
  int depth;
  int batches;
  Destination output;
  int slices;
  /// With several slices, a multiple of 128.
  int slice_depth;
};

/// A block for each tile of each part.
template <int kRows, int kColumns>
struct Tiling {
  static std::int64_t count(const Product& p) {
    return std::int64_t{(p.rows.lines + kRows - 1) / kRows} * ((p.columns.lines + kColumns - 1) / kColumns) * p.parts();
  }

  /// Tiles go in bands of rows, so that those running at once share their operands in the L2 cache.
  __device__ Tiling(const Product& p, unsigned block) {
    constexpr unsigned kBand = 16;
    const unsigned down = (p.rows.lines + kRows - 1) / kRows;
    const unsigned across = (p.columns.lines + kColumns - 1) / kColumns;
    const unsigned in_part = block % (down * across);
    const unsigned top = in_part / across / kBand * kBand;
    const unsigned height = down - top < kBand ? down - top : kBand;
    part = static_cast<int>(block / (down * across));
    row = static_cast<int>(top + (in_part - top * across) % height) * kRows;
    column = static_cast<int>((in_part - top * across) / height) * kColumns;
  }

  int part;
  int row;
  int column;
};

/// Copies an operand into lines along K, with zeros from `depth` to a multiple of 32 or to the line's end. Where `to`
/// has twice the lines, `from` is complex.
void repack(const Queue& queue, int value_bytes, const Lines& from, const Lines& to, int depth, int batches);

// Each operand starts at a multiple of 16 bytes, and its strides other than 1 are such multiples. Its lines run along
// K, except for wgmma on 16-bit values. For simt and mma a line has zeros from the depth to a multiple of kChunkValues.

template <class T>
inline constexpr int kChunkValues = sizeof(T) == 1   ? 32
                                    : sizeof(T) == 8 ? 2
                                                     : 8;

/// For F16, BF16, int8_t and float.
template <class T>
void simt_product(const Queue& queue, const Product& product);
/// For F16, BF16, int8_t and double.
template <class T>
void mma_product(const Queue& queue, const Product& product);
/// For F16, BF16 and int8_t.
template <class T>
void wgmma_product(const Queue& queue, const Product& product);

/// For floats whose lines are the unit stride, and can be read up to a multiple of 4.
void across_product(const Queue& queue, const Product& product);

/// Adds up the slices' sums, which a product of T values left in `sums`, and stores them as the product's output.
template <class T>
void join_slices(const Queue& queue, const Product& product, const Destination& sums);

/// For the integer, double and complex pairs, with any strides and in one slice.
template <class In, class Out>
void generic_product(const Queue& queue, const Product& product);

}  // namespace unspool::gpu::gemm_kernels
