// Checks a problem, repacks what the tier's kernel cannot read in place, and launches it.

#include "unspool/gpu/gemm.h"

#include <algorithm>
#include <climits>

#include "gpu/gemm/product.h"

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

template <class In, class Out>
Product<GemmScalar<Out>> checked(const Call& call, const Gemm<In, Out>& p) {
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
          p.c.data,
          p.c.leading,
          p.c.batch_stride,
          p.alpha,
          p.beta,
          std::is_same_v<Out, float>};
}

enum class Tier { kSimt, kMma, kWgmma };

template <class T>
bool readable_in_place(const Lines& lines, int depth, Tier tier) {
  constexpr std::int64_t kValues = 16 / sizeof(T);
  const bool along_depth = lines.depth_stride == 1;
  const bool aligned = reinterpret_cast<std::uintptr_t>(lines.data) % 16 == 0 && lines.batch_stride % kValues == 0 &&
                       (along_depth ? lines.line_stride : lines.depth_stride) % kValues == 0;
  return depth == 0 || (aligned && (tier == Tier::kWgmma || (along_depth && depth % 8 == 0)));
}

template <class T>
Tier tier_for(const DeviceLimits& limits, const FloatProduct& p) {
  const int needed = std::is_same_v<T, F16> ? 75 : 80;
  if (std::is_same_v<T, float> || p.depth == 0 || !limits.tensor_cores || limits.code_capability < needed)
    return Tier::kSimt;
  // Hopper's tiles are large, so a small product is spread wider by mma, which gives the same bits.
  const bool small = 6 * Tiling<128, 256>::count(p) < limits.multiprocessors &&
                     readable_in_place<T>(p.rows, p.depth, Tier::kMma) &&
                     readable_in_place<T>(p.columns, p.depth, Tier::kMma);
  return limits.wgmma && !small ? Tier::kWgmma : Tier::kMma;
}

template <class T>
void float_product(Call& call, const FloatProduct& given) {
  const Tier tier = tier_for<T>(call.queue().limits, given);
  FloatProduct product = given;
  // Lines start at multiples of 128 bytes, unless that would waste much.
  const int multiple = given.depth < 512 ? 8 : 64;
  const std::int64_t padded_depth = std::int64_t{(given.depth + multiple - 1) / multiple} * multiple;
  const auto batches_of = [&](const Lines& lines) { return lines.batch_stride == 0 ? 1 : given.batches; };
  const auto place = [&](Carver& carver, const Lines& lines) {
    if (readable_in_place<T>(lines, given.depth, tier)) return lines;
    const std::int64_t values = lines.lines * padded_depth;
    return Lines{carver.take<T>(values * batches_of(lines)), lines.lines, padded_depth, 1,
                 lines.batch_stride == 0 ? 0 : values,       false};
  };
  const bool runs = call.take_scratch([&](Carver& carver) {
    product.rows = place(carver, given.rows);
    product.columns = place(carver, given.columns);
  });
  if (!runs || product.batches == 0) return;
  for (const auto operand : {&FloatProduct::rows, &FloatProduct::columns}) {
    if (readable_in_place<T>(given.*operand, given.depth, tier)) continue;
    repack(call.queue(), sizeof(T), given.*operand, product.*operand, given.depth, batches_of(given.*operand));
  }

  if constexpr (sizeof(T) == 2) {
#ifdef UNSPOOL_WGMMA
    if (tier == Tier::kWgmma) return wgmma_product<T>(call.queue(), product);
#endif
    if (tier == Tier::kMma) return mma_product<T>(call.queue(), product);
  }
  simt_product<T>(call.queue(), product);
}

}  // namespace

template <class In, class Out>
void gemm(const Gemm<In, Out>& problem, On on) {
  Call call("gemm", on);
  const Product<GemmScalar<Out>> product = checked(call, problem);
  if constexpr (std::is_same_v<GemmScalar<In>, float>) {
    float_product<In>(call, product);
  } else if (!call.measuring() && product.batches > 0) {
    generic_product<In, Out>(call.queue(), product);
  }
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
