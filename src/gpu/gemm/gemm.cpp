// Checks a problem, and chooses between the generic kernel and the tiers.

#include "unspool/gpu/gemm.h"

#include <algorithm>
#include <climits>

#include "gpu/gemm/product.h"
#include "gpu/gemm/tiers.h"

namespace unspool::gpu {
namespace {

using namespace gemm_kernels;

/// Leaves room in an int for the last tile.
constexpr std::int64_t kMaxExtent = INT_MAX - 511;

template <class T>
bool is_zero(T value) {
  return value == 0;
}

template <class T>
bool is_zero(Complex<T> value) {
  return value.real == 0 && value.imaginary == 0;
}

int extent(const Call& call, const char* name, std::int64_t value) {
  call.require_count(name, value);
  if (value >= kMaxExtent)
    call.refuse(name, "must be below " + std::to_string(kMaxExtent) + ", not " + std::to_string(value));
  return static_cast<int>(value);
}

void require_leading(const Call& call, const char* name, std::int64_t leading, std::int64_t column) {
  if (leading < column) {
    call.refuse(
        name, "must be at least the " + std::to_string(column) + " values of a column, not " + std::to_string(leading));
  }
}

/// `along_depth` says whether the stored columns run along K.
template <class T>
Lines lines_of(const GemmInput<T>& input, int lines, bool along_depth) {
  return {input.data,
          lines,
          along_depth ? input.leading : 1,
          along_depth ? 1 : input.leading,
          input.batch_stride,
          input.op == Op::kConjugateTranspose};
}

template <class T>
struct PartOf {
  using Type = T;
};

template <class T>
struct PartOf<Complex<T>> {
  using Type = T;
};

template <class In, class Out>
constexpr OutputKind kind_of() {
  if (!std::is_same_v<In, typename PartOf<In>::Type>) return OutputKind::kComplex;
  if (std::is_same_v<Out, SumOf<In>>) return OutputKind::kSums;
  return sizeof(Out) == 2 ? OutputKind::kHalves : OutputKind::kFloatsOfIntegers;
}

template <class In, class Out>
Product checked(const Call& call, const Gemm<In, Out>& p) {
  const int m = extent(call, "m", p.m);
  const int n = extent(call, "n", p.n);
  const int k = extent(call, "k", p.k);
  const int batches = extent(call, "batches", p.batches);
  require_leading(call, "a.leading", p.a.leading, p.a.op == Op::kNone ? m : k);
  require_leading(call, "b.leading", p.b.leading, p.b.op == Op::kNone ? k : n);
  require_leading(call, "c.leading", p.c.leading, m);
  call.require_count("a.batch_stride", p.a.batch_stride);
  call.require_count("b.batch_stride", p.b.batch_stride);
  const bool empty = m == 0 || n == 0 || batches == 0;
  if (!empty && batches > 1 && p.c.batch_stride < m) {
    call.refuse("c.batch_stride", "is " + std::to_string(p.c.batch_stride) + ", so batches would overlap");
  }
  const int depth = empty || is_zero(p.alpha) ? 0 : k;
  call.require_array("a.data", p.a.data, depth);
  call.require_array("b.data", p.b.data, depth);
  call.require_array("c.data", p.c.data, empty ? 0 : 1);
  // Blocks of one larger matrix may interleave, so only the first columns can be told to overlap.
  if (depth > 0) {
    call.require_apart("c.data", p.c.data, m * sizeof(Out), "a.data", p.a.data,
                       (p.a.op == Op::kNone ? m : k) * sizeof(In));
    call.require_apart("c.data", p.c.data, m * sizeof(Out), "b.data", p.b.data,
                       (p.b.op == Op::kNone ? k : n) * sizeof(In));
  }
  const std::int64_t tiles = (p.m + 63) / 64 * ((p.n + 31) / 32);
  if (!empty && tiles > INT_MAX / batches) call.refuse("batches", "and the output's size need more than 2^31 blocks");
  return {lines_of(p.b, n, p.b.op == Op::kNone),
          lines_of(p.a, m, p.a.op != Op::kNone),
          depth,
          empty ? 0 : batches,
          Destination::of(p.c, kind_of<In, Out>(), p.alpha, p.beta),
          1,
          depth};
}

/// For the pairs that have the generic kernel.
template <class T>
bool suits_tiers(const DeviceLimits& limits, const Product& p) {
  // With so little depth, writing the output takes most of the time.
  if (p.depth <= 16) return false;
  if (p.output.kind == OutputKind::kComplex && (std::max({p.rows.lines, p.columns.lines, p.depth}) >= kMaxExtent / 2 ||
                                                Tiling<32, 64>::count(p) > INT_MAX / 4)) {
    return false;
  }
  if (sizeof(T) == 1) return limits.code_capability >= 61;
  return sizeof(T) == 4 || (limits.tensor_cores && limits.code_capability >= 80);
}

}  // namespace

template <class In, class Out>
void gemm(const Gemm<In, Out>& problem, On on) {
  using T = typename PartOf<In>::Type;
  Call call("gemm", on);
  const Product product = checked(call, problem);
  if (product.batches == 0) return;
  if constexpr (!std::is_same_v<GemmScalar<In>, float>) {
    if (!suits_tiers<T>(call.queue().limits, product)) {
      if (!call.measuring()) generic_product<In, Out>(call.queue(), product);
      return;
    }
  }
  multiply_on_best_tier<T>(call, product);
}

template void gemm(const Gemm<F16>&, On);
template void gemm(const Gemm<F16, float>&, On);
template void gemm(const Gemm<BF16>&, On);
template void gemm(const Gemm<BF16, float>&, On);
template void gemm(const Gemm<std::int8_t, std::int32_t>&, On);
template void gemm(const Gemm<std::int8_t, float>&, On);
template void gemm(const Gemm<Complex<std::int8_t>, Complex<float>>&, On);
template void gemm(const Gemm<float>&, On);
template void gemm(const Gemm<double>&, On);
template void gemm(const Gemm<Complex<float>>&, On);
template void gemm(const Gemm<Complex<double>>&, On);

}  // namespace unspool::gpu
