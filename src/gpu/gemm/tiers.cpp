#include "gpu/gemm/tiers.h"

#include <algorithm>
#include <climits>

namespace unspool::gpu::gemm_kernels {
namespace {

enum class Tier { kSimt, kAcross, kMma, kWgmma };

std::int64_t divide_up(std::int64_t count, std::int64_t step) { return (count + step - 1) / step; }
std::int64_t round_up(std::int64_t count, std::int64_t step) { return divide_up(count, step) * step; }

void require_blocks(const Call& call, std::int64_t blocks_in_batch, int batches) {
  if (blocks_in_batch > INT_MAX / batches) call.refuse("batches", "and the operands' size need more than 2^31 blocks");
}

/// Only the sizes decide, so that a result is the same on cards of any size.
template <class T>
void split_along_k(const Call& call, Product& p) {
  constexpr std::int64_t kWantedTiles = 128;
  constexpr std::int64_t kLeastSliceBytes = 1024;
  // 32 bits hold any sum of so many products of bytes.
  constexpr std::int64_t kMostBytesInSum = (1 << 17) - 128;
  const std::int64_t line_bytes = std::int64_t{p.depth} * sizeof(T);
  // The slices' sums are no larger than the operands.
  const std::int64_t affordable =
      (line_bytes / p.rows.lines + line_bytes / p.columns.lines) / static_cast<int>(sizeof(SumOf<T>));
  std::int64_t slices =
      std::min({kWantedTiles / Tiling<128, 128>::count(p), line_bytes / kLeastSliceBytes, affordable});
  // Tensor cores do better with narrower tiles than with more sums to store.
  if (sizeof(T) <= 2) slices = std::min<std::int64_t>(slices, 64);
  // Fewer would not pay for the second kernel.
  if (slices < 4) slices = 1;
  if (sizeof(T) == 1 && p.output.kind != OutputKind::kSums)
    slices = std::max(slices, divide_up(p.depth, kMostBytesInSum));
  if (slices == 1) return;
  require_blocks(call, Tiling<32, 64>::count(p) / p.batches * slices, p.batches);
  p.slice_depth = static_cast<int>(round_up(divide_up(p.depth, slices), 128));
  p.slices = static_cast<int>(divide_up(p.depth, p.slice_depth));
}

template <class T>
bool readable_in_place(const Product& p, const Lines& lines, Tier tier) {
  constexpr std::int64_t kValues = 16 / sizeof(T);
  if (p.depth == 0) return true;
  const bool along_depth = lines.depth_stride == 1;
  if (tier == Tier::kAcross) {
    const int parts = p.output.kind == OutputKind::kComplex ? 2 : 1;
    return lines.line_stride == 1 && reinterpret_cast<std::uintptr_t>(lines.data) % 16 == 0 &&
           (lines.lines | lines.depth_stride | lines.batch_stride) % (kValues / parts) == 0;
  }
  const bool aligned = reinterpret_cast<std::uintptr_t>(lines.data) % 16 == 0 && lines.batch_stride % kValues == 0 &&
                       (along_depth ? lines.line_stride : lines.depth_stride) % kValues == 0;
  if (!aligned || p.output.kind == OutputKind::kComplex) return false;
  return tier == Tier::kWgmma ? along_depth || sizeof(T) == 2 : along_depth && p.depth % kChunkValues<T> == 0;
}

template <class T>
Tier tier_for(const DeviceLimits& limits, const Product& p) {
  if (sizeof(T) == 8) return Tier::kMma;
  if (sizeof(T) == 4 && limits.code_capability >= 80 && p.depth > 0) {
    // So many lines pay for turning the other operand. Complex numbers are turned as 64-bit words.
    constexpr int kManyLines = 1536;
    const auto suits = [&](const Lines& lines, const Lines& other) {
      if (p.output.kind == OutputKind::kComplex) return reinterpret_cast<std::uintptr_t>(lines.data) % 8 == 0;
      return other.lines >= kManyLines || !readable_in_place<T>(p, lines, Tier::kSimt);
    };
    const bool fills =
        Tiling<128, 128>::count(p) >= 3 * limits.multiprocessors / 2 && std::min(p.rows.lines, p.columns.lines) > 64;
    if (fills && suits(p.rows, p.columns) && suits(p.columns, p.rows)) return Tier::kAcross;
  }
  const int needed = std::is_same_v<T, BF16> ? 80 : 75;
  if (sizeof(T) == 4 || p.depth == 0 || !limits.tensor_cores || limits.code_capability < needed) return Tier::kSimt;
  const auto costs_no_copy = [&](const Lines& lines) {
    return readable_in_place<T>(p, lines, Tier::kMma) == readable_in_place<T>(p, lines, Tier::kWgmma);
  };
  // Hopper's tiles are large, so a small product is spread wider by mma, which gives the same bits.
  const bool small = (Tiling<32, 64>::count(p) <= limits.multiprocessors || p.rows.lines <= 32) &&
                     costs_no_copy(p.rows) && costs_no_copy(p.columns);
  return limits.wgmma && !small ? Tier::kWgmma : Tier::kMma;
}

/// Strides are multiples of 128 bytes, unless that would waste much.
template <class T>
std::int64_t padded(std::int64_t values) {
  return round_up(values, values * sizeof(T) < 1024 ? kChunkValues<T> : 128 / sizeof(T));
}

int batches_of(const Product& p, const Lines& lines) { return lines.batch_stride == 0 ? 1 : p.batches; }

template <class T>
void copy_operand(const Queue& queue, const Product& p, const Lines& from, const Lines& to, Tier tier) {
  if (tier != Tier::kAcross) return repack(queue, sizeof(T), from, to, p.depth, batches_of(p, from));
  // The same copy with lines and depth exchanged, in which a complex number is one value.
  const int parts = to.lines / from.lines;
  repack(queue, parts * sizeof(T), {from.data, p.depth, from.depth_stride, from.line_stride, from.batch_stride, false},
         {to.data, p.depth, to.depth_stride / parts, 1, to.batch_stride / parts, false}, from.lines,
         batches_of(p, from));
}

template <class T>
void multiply(const Queue& queue, const Product& product, [[maybe_unused]] Tier tier) {
#ifdef UNSPOOL_WGMMA
  if constexpr (sizeof(T) <= 2) {
    if (tier == Tier::kWgmma) return wgmma_product<T>(queue, product);
  }
#endif
  if (tier == Tier::kAcross) return across_product(queue, product);
  if constexpr (sizeof(T) != 4) {
    if (tier == Tier::kMma) return mma_product<T>(queue, product);
  }
  if constexpr (sizeof(T) != 8) simt_product<T>(queue, product);
}

template <class T>
void place_and_multiply(Call& call, const Product& given) {
  using Sum = SumOf<T>;
  Product product = given;
  if (given.output.kind == OutputKind::kComplex) {
    product.rows.lines *= 2;
    product.columns.lines *= 2;
  }
  split_along_k<T>(call, product);
  const Tier tier = tier_for<T>(call.queue().limits, product);

  const auto place = [&](Carver& carver, const Lines& lines) {
    const bool in_place = readable_in_place<T>(given, lines, tier);
    Lines placed = lines;
    if (given.output.kind == OutputKind::kComplex) {
      placed = {lines.data, 2 * lines.lines, 1, 2 * lines.depth_stride, 2 * lines.batch_stride, lines.conjugate};
    }
    if (in_place) return placed;
    const int parts = placed.lines / lines.lines;
    require_blocks(call, divide_up(placed.lines, 64) * divide_up(given.depth, 64 / parts), batches_of(given, lines));
    const bool across = tier == Tier::kAcross;
    const std::int64_t stride = padded<T>(across ? placed.lines : given.depth);
    const std::int64_t values = stride * (across ? given.depth : placed.lines);
    return Lines{carver.take<T>(values * batches_of(given, lines)),
                 placed.lines,
                 across ? 1 : stride,
                 across ? stride : 1,
                 lines.batch_stride == 0 ? 0 : values,
                 lines.conjugate};
  };
  const std::int64_t sums_in_row = round_up(product.columns.lines, 4);
  GemmOutput<Sum> sums{nullptr, sums_in_row, sums_in_row * product.rows.lines};
  const bool runs = call.take_scratch([&](Carver& carver) {
    product.rows = place(carver, given.rows);
    product.columns = place(carver, given.columns);
    if (product.slices > 1) sums.data = carver.take<Sum>(sums.batch_stride * product.parts());
  });
  if (!runs) return;

  Queue queue = call.queue();
  queue.overlap = queue.limits.code_capability >= 90;
  // Each way is the faster one for its tier's small products, by a tenth or more.
  queue.keeps_cache = tier != Tier::kSimt;
  for (const auto operand : {&Product::rows, &Product::columns}) {
    if (!readable_in_place<T>(given, given.*operand, tier))
      copy_operand<T>(queue, given, given.*operand, product.*operand, tier);
  }
  if (product.slices == 1) return multiply<T>(queue, product, tier);
  Product slices = product;
  slices.output = Destination::of(sums, OutputKind::kSums, 1, 0);
  multiply<T>(queue, slices, tier);
  join_slices<T>(queue, product, slices.output);
}

}  // namespace

template <class T>
void multiply_on_best_tier(Call& call, const Product& given) {
  const bool placed = given.rows.data != nullptr && given.columns.data != nullptr;
  if (placed || !call.measuring()) return place_and_multiply<T>(call, given);
  // The scratch depends on the operands' alignment, and a null pointer stands for any.
  alignas(16) static const char kPlaces[16] = {};
  Product product = given;
  for (const int rows_offset : {0, 8, 1}) {
    for (const int columns_offset : {0, 8, 1}) {
      if (given.rows.data == nullptr) product.rows.data = kPlaces + rows_offset;
      if (given.columns.data == nullptr) product.columns.data = kPlaces + columns_offset;
      place_and_multiply<T>(call, product);
    }
  }
}

template void multiply_on_best_tier<F16>(Call&, const Product&);
template void multiply_on_best_tier<BF16>(Call&, const Product&);
template void multiply_on_best_tier<std::int8_t>(Call&, const Product&);
template void multiply_on_best_tier<float>(Call&, const Product&);
template void multiply_on_best_tier<double>(Call&, const Product&);

}  // namespace unspool::gpu::gemm_kernels
