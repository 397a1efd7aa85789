#include <algorithm>
#include <cmath>
#include <limits>

#include "gpu/segmented_sort/checks.h"
#include "gpu/top_k/by_shortlist.cuh"
#include "gpu/top_k/by_sorting.cuh"
#include "gpu/top_k/by_threshold.cuh"
#include "unspool/gpu/segmented_sort.h"
#include "unspool/gpu/top_k.h"

namespace unspool::gpu {
namespace selection {
namespace {

unsigned blocks_for(const Call& call, std::int64_t most) {
  return static_cast<unsigned>(std::min(most, std::int64_t{64} * call.queue().limits.multiprocessors));
}

/// Enough to fill the card once, but not so many that the one block which joins them takes longest.
int slices_for(const Call& call, const TopKShape& shape) {
  const std::int64_t tiles = (shape.columns + kTile - 1) / kTile;
  const std::int64_t to_fill = std::int64_t{4} * call.queue().limits.multiprocessors / shape.rows;
  const auto balanced = std::llround(std::sqrt(static_cast<double>(shape.columns) / static_cast<double>(shape.k)));
  return static_cast<int>(std::max<std::int64_t>(1, std::min<std::int64_t>({tiles, to_fill, balanced})));
}

template <class Bits>
void by_shortlist(Call& call, const TopKArrays& arrays, const TopKShape& shape, Order order) {
  ShortlistParams<Bits> params{static_cast<const Bits*>(arrays.values),
                               static_cast<Bits*>(arrays.top_values),
                               arrays.top_indices,
                               RadixKey<Bits>::of(arrays.type.kind, order),
                               shape.rows,
                               shape.row_stride,
                               static_cast<int>(shape.columns),
                               static_cast<int>(shape.k),
                               slices_for(call, shape),
                               nullptr};
  const bool ready = call.take_scratch([&](Carver& carver) {
    if (params.slices > 1) params.candidates = carver.take<Entry>(shape.rows * params.slices * shape.k);
  });
  if (!ready) return;
  const unsigned blocks = blocks_for(call, shape.rows);
  launch("select_in_slices", select_in_slices<Bits>, {dim3(blocks, params.slices), kThreads, sizeof(ShortlistMemory)},
         call.queue(), params);
  if (params.slices == 1) return;
  launch("select_among_slices", select_among_slices<Bits>, {blocks, kThreads, sizeof(ShortlistMemory)}, call.queue(),
         params);
}

template <class Bits>
void by_threshold(Call& call, const TopKArrays& arrays, const TopKShape& shape, Order order) {
  const std::int64_t to_fill = std::int64_t{8} * call.queue().limits.multiprocessors / shape.rows;
  const std::int64_t slices = std::max<std::int64_t>(1, std::min(shape.columns / kTile, to_fill));
  const std::int64_t thread_columns = (shape.columns - 1) / (slices * kThreads) + 1;
  ThresholdParams<Bits> p{static_cast<const Bits*>(arrays.values),
                          RadixKey<Bits>::of(arrays.type.kind, order),
                          shape.rows,
                          shape.row_stride,
                          static_cast<int>(shape.columns),
                          static_cast<int>(shape.k),
                          static_cast<int>(slices),
                          static_cast<unsigned>(thread_columns * kWarpSize),
                          8 * sizeof(Bits)};
  const std::int64_t count = shape.rows * shape.k;
  const auto sort = [&](On on) {
    segmented_sort({arrays.type, p.gathered_values, arrays.top_values, value_type_of<std::int32_t>(),
                    p.gathered_indices, arrays.top_indices},
                   count, {p.offsets, shape.rows}, {order}, on);
  };
  const std::size_t sort_bytes = scratch_bytes(sort);
  const std::size_t zero_bytes = shape.rows * (sizeof(Threshold) + (slices > 1 ? kBins * sizeof(int) : 0));
  char* sort_scratch = nullptr;
  const bool ready = call.take_scratch([&](Carver& carver) {
    p.thresholds = carver.take<Threshold>(zero_bytes / sizeof(Threshold));
    p.tallies = carver.take<Tally>(shape.rows * slices * kWarps);
    p.gathered_values = carver.take<Bits>(count);
    p.gathered_indices = carver.take<std::int32_t>(count);
    p.offsets = carver.take<std::int64_t>(shape.rows + 1);
    sort_scratch = carver.take<char>(sort_bytes);
  });
  if (!ready) return;
  p.histograms = reinterpret_cast<int*>(p.thresholds + shape.rows);

  call.clear(p.thresholds, zero_bytes);
  const dim3 blocks(blocks_for(call, shape.rows), p.slices);
  Queue queue = call.queue();
  while (p.shift > 0) {
    p.shift = std::max(0, p.shift - kBinBits);
    launch("narrow_thresholds", narrow_thresholds<Bits>, {blocks, kThreads, sizeof(NarrowingMemory)}, queue, p);
    queue.overlap = queue.limits.code_capability >= 90;
    queue.keeps_cache = true;
  }
  launch("tally_ranges", tally_ranges<Bits>, {blocks, kThreads}, queue, p);
  launch("gather_best", gather_best<Bits>, {blocks, kThreads}, queue, p);
  sort({queue.stream, sort_scratch, sort_bytes});
}

template <class Bits>
void by_sorting(Call& call, const TopKArrays& arrays, const TopKShape& shape, Order order) {
  const std::int64_t count = shape.rows * shape.columns;
  Bits* values[2] = {};
  std::int32_t* indices[2] = {};
  std::int64_t* offsets = nullptr;
  const auto sort = [&](On on) {
    segmented_sort({arrays.type, values[0], values[1], value_type_of<std::int32_t>(), indices[0], indices[1]}, count,
                   {offsets, shape.rows}, {order}, on);
  };
  const std::size_t sort_bytes = scratch_bytes(sort);
  char* sort_scratch = nullptr;
  const bool ready = call.take_scratch([&](Carver& carver) {
    for (Bits*& array : values) array = carver.take<Bits>(count);
    for (std::int32_t*& array : indices) array = carver.take<std::int32_t>(count);
    offsets = carver.take<std::int64_t>(shape.rows + 1);
    sort_scratch = carver.take<char>(sort_bytes);
  });
  if (!ready) return;

  const auto pack = [&](const PackParams<Bits>& params) {
    const unsigned blocks = blocks_for(call, (params.rows * params.columns + kThreads - 1) / kThreads);
    launch("pack_rows", pack_rows<Bits>, {blocks, kThreads, 0}, call.queue(), params);
  };
  pack({static_cast<const Bits*>(arrays.values), nullptr, shape.row_stride, shape.rows, shape.columns, values[0],
        indices[0], offsets});
  sort({call.queue().stream, sort_scratch, sort_bytes});
  pack({values[1], indices[1], shape.columns, shape.rows, shape.k, static_cast<Bits*>(arrays.top_values),
        arrays.top_indices, nullptr});
}

void require_shape(const Call& call, const TopKShape& shape) {
  call.require_count("rows", shape.rows);
  call.require_count("columns", shape.columns);
  call.require_count("k", shape.k);
  const std::string columns = std::to_string(shape.columns);
  if (shape.columns > std::numeric_limits<std::int32_t>::max()) {
    call.refuse("columns", "must fit a 32-bit index, and is " + columns);
  }
  if (shape.k > shape.columns) {
    call.refuse("k", "must be at most the " + columns + " columns, not " + std::to_string(shape.k));
  }
  if (shape.row_stride < shape.columns) {
    call.refuse("row_stride", "must be at least the " + columns + " columns, not " + std::to_string(shape.row_stride));
  }
  if (shape.rows > 1 && shape.row_stride > (std::int64_t{1} << 42) / shape.rows) {
    call.refuse("rows", "times row_stride is more than a GPU can hold");
  }
}

void require_arrays(const Call& call, const TopKArrays& arrays, const TopKShape& shape) {
  const std::size_t bytes = arrays.type.bytes;
  const std::int64_t inputs = (shape.rows - 1) * shape.row_stride + shape.columns;
  const std::int64_t outputs = shape.rows * shape.k;
  const std::size_t index_bytes = outputs * sizeof(std::int32_t);
  call.require_memory("values", arrays.values, inputs, bytes);
  call.require_memory("top_values", arrays.top_values, outputs, bytes);
  call.require_array("top_indices", arrays.top_indices, outputs);
  call.require_apart("top_values", arrays.top_values, outputs * bytes, "values", arrays.values, inputs * bytes);
  call.require_apart("top_indices", arrays.top_indices, index_bytes, "values", arrays.values, inputs * bytes);
  call.require_apart("top_indices", arrays.top_indices, index_bytes, "top_values", arrays.top_values, outputs * bytes);
}

}  // namespace
}  // namespace selection

void top_k(const TopKArrays& arrays, const TopKShape& shape, Top top, On on) {
  Call call("top_k", on);
  TopKShape strided = shape;
  if (shape.row_stride == TopKShape::kPacked) strided.row_stride = shape.columns;
  require_key_type(call, arrays.type);
  selection::require_shape(call, strided);
  if (shape.rows == 0 || shape.k == 0) return;
  selection::require_arrays(call, arrays, strided);

  const Order order = top == Top::kLargest ? Order::kDescending : Order::kAscending;
  with_bits(arrays.type.bytes, [&](auto value) {
    using Bits = decltype(value);
    if constexpr (sizeof(Bits) <= 4) {
      if (shape.k <= selection::kLongestList) return selection::by_shortlist<Bits>(call, arrays, strided, order);
    }
    const bool pays = shape.columns > std::max<std::int64_t>(2 * shape.k, selection::kTile / 2);
    if (pays) return selection::by_threshold<Bits>(call, arrays, strided, order);
    selection::by_sorting<Bits>(call, arrays, strided, order);
  });
}

}  // namespace unspool::gpu
