#include <algorithm>

#include "gpu/segmented_sort/checks.h"
#include "gpu/segmented_sort/long_segments.cuh"
#include "gpu/segmented_sort/medium_segments.cuh"
#include "gpu/segmented_sort/short_segments.cuh"
#include "unspool/gpu/device/sort_checks.h"
#include "unspool/gpu/segmented_sort.h"

namespace unspool::gpu {
namespace segments {
namespace {

/// The host knows only the mean length, so the lists have room for the worst that the offsets could be.
struct Plan {
  int lanes_log2 = 3;
  std::int64_t least_chunk_tiles = 1;
  std::int64_t most_medium = 0;
  std::int64_t most_chunks = 0;
};

Plan plan_for(std::int64_t count, std::int64_t segments, std::int64_t tile, std::int64_t item_bytes) {
  Plan plan;
  while (1 << plan.lanes_log2 < std::min<std::int64_t>(divide_up(count, segments), kWarpSize)) ++plan.lanes_log2;
  plan.most_medium = std::min(segments, count / ((kShortItemsPerLane << plan.lanes_log2) + 1));
  const std::int64_t most_long = std::min(segments, count / (tile + 1));
  plan.most_chunks = std::min(count / tile + most_long, most_long * kMostChunks);
  // Longer chunks are slower, but keep the table of counts a small part of the scratch.
  if (plan.most_chunks * kCountSharedBytes * 15 > count * item_bytes) {
    plan.least_chunk_tiles = 2;
    plan.most_chunks = std::min(plan.most_chunks, count / tile);
  }
  return plan;
}

ValueMover value_mover(const void* from, void* to, std::size_t bytes) {
  const std::uintptr_t all = reinterpret_cast<std::uintptr_t>(from) | reinterpret_cast<std::uintptr_t>(to) | bytes;
  const int narrow_word = all % 4 == 0 ? 4 : 1;
  return {static_cast<const char*>(from), static_cast<char*>(to), static_cast<std::int64_t>(bytes),
          all % 8 == 0 ? 8 : narrow_word, bytes == 4 && narrow_word == 4};
}

/// Kernels stride over their work, of which only an upper bound is known here. One that is `likely_idle` has just
/// enough blocks to fill the card, since even empty ones take time.
LaunchShape shape_for(const Call& call, std::int64_t most_blocks, std::size_t shared_bytes, bool likely_idle = false) {
  const std::int64_t blocks =
      std::min(most_blocks, std::int64_t{likely_idle ? 6 : 24} * call.queue().limits.multiprocessors);
  return {static_cast<unsigned>(blocks), kThreads, static_cast<int>(shared_bytes)};
}

template <class Bits>
void sort(Call& call, const SortArrays& arrays, std::int64_t count, const Segments& segments, Order order,
          BitRange bits) {
  const std::size_t value_bytes = arrays.value_type.bytes;
  const int width = bits.end - bits.begin;
  const int passes = std::max(1, divide_up(width, kDigitBits));
  const Plan plan = plan_for(count, segments.count, kTile<Bits>, static_cast<std::int64_t>(sizeof(Bits) + value_bytes));

  Lists lists{nullptr, nullptr, plan.most_medium, nullptr, plan.most_chunks};
  DigitTable table{};
  Bits* spare_keys = nullptr;
  char* spare_values = nullptr;
  const bool ready = call.take_scratch([&](Carver& carver) {
    lists.sizes = carver.take<ListSizes>(1);
    lists.medium = carver.take<std::int64_t>(plan.most_medium);
    if (plan.most_chunks == 0) return;
    lists.chunks = carver.take<Chunk>(plan.most_chunks);
    table.low = carver.take<std::uint32_t>(plan.most_chunks * kDigits);
    if (count >> 32 != 0) table.high = carver.take<std::uint32_t>(plan.most_chunks * kDigits);
    if (passes == 1) return;
    spare_keys = carver.take<Bits>(count);
    spare_values = carver.take<char>(count * value_bytes);
  });
  if (!ready) return;

  const int shift = width == 0 ? 0 : bits.begin;
  const auto mask = static_cast<Bits>(width == 0 ? 0 : ~std::uint64_t{0} >> (64 - width) << shift);
  Trip<Bits> trip{static_cast<const Bits*>(arrays.keys),
                  static_cast<Bits*>(arrays.sorted_keys),
                  value_mover(arrays.values, arrays.sorted_values, value_bytes),
                  RadixKey<Bits>::of(arrays.key_type.kind, order),
                  mask,
                  shift};
  const Offsets offsets{segments.offsets, segments.offset_bytes == 8};

  const std::int64_t mean = count / segments.count;
  const bool mostly_short = mean <= kShortItemsPerLane * kWarpSize;
  constexpr int kRoomyBytes = sizeof(TileMemory<Bits, kMoreItems<Bits>>);
  const bool roomy = mean > kTile<Bits> * 3 / 4 && call.queue().limits.shared_bytes >= kRoomyBytes;
  const int longest_medium = kThreads * (roomy ? kMoreItems<Bits> : kItems<Bits>);

  call.clear(lists.sizes, sizeof(ListSizes));
  const auto short_blocks = divide_up<std::int64_t>(segments.count, kThreads >> plan.lanes_log2);
  launch("sort_short_segments", sort_short_segments<Bits>, shape_for(call, short_blocks, kShortSharedBytes<Bits>),
         call.queue(),
         ShortParams<Bits>{trip, offsets, segments.count, count, plan.lanes_log2, longest_medium,
                           plan.least_chunk_tiles, lists});
  if (plan.most_medium == 0) return;
  launch("sort_medium_segments",
         roomy ? sort_medium_segments<Bits, kMoreItems<Bits>> : sort_medium_segments<Bits, kItems<Bits>>,
         shape_for(call, plan.most_medium, roomy ? kRoomyBytes : sizeof(TileMemory<Bits>), mostly_short), call.queue(),
         MediumParams<Bits>{trip, passes, offsets, lists});
  if (plan.most_chunks == 0) return;

  Queue queue = call.queue();
  queue.overlap = queue.limits.code_capability >= 90;
  queue.keeps_cache = true;
  const void* values = arrays.values;
  for (int left = passes; left > 0; --left) {
    const bool to_output = left % 2 == 1;
    trip.to = to_output ? static_cast<Bits*>(arrays.sorted_keys) : spare_keys;
    trip.values = value_mover(values, to_output ? arrays.sorted_values : spare_values, value_bytes);
    const LongParams<Bits> params{trip, lists, table};
    launch("count_long_segments", count_long_segments<Bits>,
           shape_for(call, plan.most_chunks, kCountSharedBytes, mostly_short), queue, params);
    launch("move_long_segments", move_long_segments<Bits>,
           shape_for(call, plan.most_chunks, sizeof(MoveMemory<Bits>), mostly_short), queue, params);
    trip.from = trip.to;
    values = trip.values.to;
    trip.shift += kDigitBits;
  }
}

}  // namespace
}  // namespace segments

void segmented_sort(const SortArrays& arrays, std::int64_t count, const Segments& segments, const SortOptions& options,
                    On on) {
  Call call("segmented_sort", on);
  call.require_count("segments", segments.count);
  require_key_type(call, arrays.key_type);
  if (arrays.value_type.alignment == 0) call.refuse("value_type", "must have an alignment of 1 or more");
  require_sort_arrays(call, arrays, arrays.key_type.bytes, count);
  const BitRange bits = require_bit_range(call, options, arrays.key_type);
  if (count == 0 || segments.count == 0) return;
  call.require_memory("offsets", segments.offsets, 1, segments.offset_bytes);
  const std::size_t offsets_bytes = (segments.count + 1) * segments.offset_bytes;
  call.require_apart("sorted_keys", arrays.sorted_keys, count * arrays.key_type.bytes, "offsets", segments.offsets,
                     offsets_bytes);
  call.require_apart("sorted_values", arrays.sorted_values, count * arrays.value_type.bytes, "offsets",
                     segments.offsets, offsets_bytes);
  with_bits(arrays.key_type.bytes,
            [&](auto key) { segments::sort<decltype(key)>(call, arrays, count, segments, options.order, bits); });
}

}  // namespace unspool::gpu
