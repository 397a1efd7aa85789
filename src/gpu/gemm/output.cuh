#pragma once

// The epilogue: stores alpha * sum + beta * output for one batch, at any alignment, and nothing past the edges.

#include "gpu/gemm/arithmetic.cuh"
#include "gpu/gemm/product.h"
#include "unspool/gpu/gemm/chunk.cuh"
#include "unspool/gpu/gemm/slab.cuh"

namespace unspool::gpu::gemm_kernels {

/// Where the values of one batch lie.
template <class Out>
class Placement {
 public:
  __device__ Placement(const Destination& to, int batch) : to_(to), batch_offset_(batch * to.batch_stride) {}

  __device__ Out* at(int row, int column) const {
    return static_cast<Out*>(to_.data) + batch_offset_ + row * to_.row_stride + column;
  }

  /// Whether each row starts at a multiple of so many values.
  __device__ bool in_groups(int values) const {
    const std::uintptr_t strides = (to_.row_stride | to_.batch_stride) * sizeof(Out);
    return (reinterpret_cast<std::uintptr_t>(to_.data) | strides) % (values * sizeof(Out)) == 0;
  }

 private:
  const Destination& to_;
  std::int64_t batch_offset_;
};

template <class Out>
class Output {
 public:
  static constexpr bool kComplex = false;

  __device__ Output(const Product& p, int batch) : p_(p), place_(p.output, batch) {}

  template <class Sums>
  __device__ __forceinline__ void store(int row, int column, const Sums& sums) const {
    if (row >= p_.rows.lines) return;
    if (in_fours() && column + 4 <= p_.columns.lines) {
      const Four<Scalar> values{scaled(sums.x), scaled(sums.y), scaled(sums.z), scaled(sums.w)};
      if constexpr (sizeof(Out) == 2) {
        store4(place_.at(row, column), values);
      } else {
        *reinterpret_cast<Four<Scalar>*>(place_.at(row, column)) = values;
      }
      return;
    }
    Sums left = sums;
#pragma unroll 1
    for (int i = 0; i < 4; ++i, left = {left.y, left.z, left.w, left.w}) store_one(row, column + i, scaled(left.x));
  }

  template <class Sums>
  __device__ __forceinline__ void store(int row, int column, const Sums& upper, const Sums& lower) const {
    store(row, column, upper);
    store(row + 1, column, lower);
  }

  /// The whole warp calls this. Neighbouring lanes store neighbouring values, four each where that is aligned.
  template <int kColumns, class Sum>
  __device__ __forceinline__ void store(int first_row, int first_column, const Slab<kColumns, Sum>& slab) const {
    const int rows = min(Slab<kColumns>::kRows, p_.rows.lines - first_row);
    if (in_fours()) {
      const int column = lane_index() * 4 % kColumns;
#pragma unroll 2
      for (int row = lane_index() * 4 / kColumns; row < rows; row += 4 * kWarpSize / kColumns) {
        store(first_row + row, first_column + column, slab.four(row, column));
      }
      return;
    }
#pragma unroll 4
    for (int row = 0; row < rows; ++row) {
#pragma unroll
      for (int first = 0; first < kColumns; first += kWarpSize) {
        store_one(first_row + row, first_column + first + lane_index(), scaled(slab.one(row, first + lane_index())));
      }
    }
  }

 private:
  using Scalar = GemmScalar<Out>;

  __device__ Scalar beta() const { return p_.output.beta<Scalar>(); }
  __device__ bool in_fours() const { return beta() == 0 && place_.in_groups(4); }

  template <class Sum>
  __device__ Scalar scaled(Sum sum) const {
    return times(static_cast<Scalar>(sum), p_.output.alpha<Scalar>());
  }

  __device__ __forceinline__ void store_one(int row, int column, Scalar value) const {
    if (column >= p_.columns.lines) return;
    Out& output = *place_.at(row, column);
    if constexpr (sizeof(Out) == 2) {
      output.bits = ptx::pack<Out>(beta() == 0 ? value : fmaf(beta(), ptx::unpack<Out>(output.bits).x, value), 0);
    } else {
      output = beta() == 0 ? value : add_product(value, beta(), output);
    }
  }

  const Product& p_;
  Placement<Out> place_;
};

/// Rows and columns count the real lines, of which each output has two.
template <class Real>
class Output<Complex<Real>> {
 public:
  static constexpr bool kComplex = true;

  __device__ Output(const Product& p, int batch) : p_(p), place_(p.output, batch) {}

  /// From the sums of an even row and of the next.
  template <class Sums>
  __device__ __forceinline__ void store(int row, int column, const Sums& upper, const Sums& lower) const {
    if (row >= p_.rows.lines || column >= p_.columns.lines) return;
    Out* to = place_.at(row / 2, column / 2);
    const Out left = scaled(upper.x, upper.y, lower.x, lower.y);
    const Out right = scaled(upper.z, upper.w, lower.z, lower.w);
    const bool both = column + 2 < p_.columns.lines;
    const auto beta = p_.output.beta<Out>();
    if (both && is_zero(beta) && place_.in_groups(2)) {
      *reinterpret_cast<Four<Real>*>(to) = {left.real, left.imaginary, right.real, right.imaginary};
      return;
    }
    to[0] = is_zero(beta) ? left : add_product(left, beta, to[0]);
    if (both) to[1] = is_zero(beta) ? right : add_product(right, beta, to[1]);
  }

  /// The whole warp calls this.
  template <int kColumns, class Sum>
  __device__ __forceinline__ void store(int first_row, int first_column, const Slab<kColumns, Sum>& slab) const {
    const int column = lane_index() * 4 % kColumns;
#pragma unroll 1
    for (int row = lane_index() * 4 / kColumns * 2; row < Slab<kColumns>::kRows; row += 8 * kWarpSize / kColumns) {
      store(first_row + row, first_column + column, slab.four(row, column), slab.four(row + 1, column));
    }
  }

 private:
  using Out = Complex<Real>;

  /// Each sum is named by the row's part, and then the column's.
  template <class Sum>
  __device__ __forceinline__ Out scaled(Sum real_real, Sum real_imaginary, Sum imaginary_real,
                                        Sum imaginary_imaginary) const {
    using Wide = std::conditional_t<std::is_integral_v<Sum>, std::int64_t, Sum>;
    const auto negated_if = [](bool negates, Wide sum) { return negates ? -sum : sum; };
    const Wide real = real_real + negated_if(p_.rows.conjugate == p_.columns.conjugate, imaginary_imaginary);
    const Wide imaginary =
        negated_if(p_.columns.conjugate, real_imaginary) + negated_if(p_.rows.conjugate, imaginary_real);
    return times(p_.output.alpha<Out>(), Out{static_cast<Real>(real), static_cast<Real>(imaginary)});
  }

  const Product& p_;
  Placement<Out> place_;
};

/// Calls visit(output) with the Output that a product of T values asks for.
template <class T, class Visit>
__device__ __forceinline__ void with_output(const Product& p, int batch, Visit visit) {
  if constexpr (sizeof(T) == 2) {
    if (p.output.kind == OutputKind::kHalves) return visit(Output<T>(p, batch));
  } else {
    using Real = std::conditional_t<sizeof(T) == 8, double, float>;
    if (p.output.kind == OutputKind::kComplex) return visit(Output<Complex<Real>>(p, batch));
  }
  if constexpr (sizeof(T) == 1) {
    if (p.output.kind == OutputKind::kFloatsOfIntegers) return visit(Output<float>(p, batch));
  }
  visit(Output<SumOf<T>>(p, batch));
}

}  // namespace unspool::gpu::gemm_kernels
