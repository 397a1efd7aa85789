#include <algorithm>
#include <string>

#include "gpu/sort/radix_job.h"
#include "unspool/gpu/device/sort_checks.h"

namespace unspool::gpu {
namespace {

bool is_power_of_two(std::size_t number) { return number != 0 && (number & (number - 1)) == 0; }

void require_types(const Call& call, const SortArrays& arrays) {
  const int key_bytes = arrays.key_type.bytes;
  if (key_bytes > 8 || !is_power_of_two(key_bytes)) {
    call.refuse("key_type", "must have 1, 2, 4 or 8 bytes, not " + std::to_string(key_bytes));
  }
  // The words of a tile's values are counted in 32 bits.
  constexpr std::size_t kMostValueBytes = 1 << 20;
  const auto [bytes, alignment] = arrays.value_type;
  if (bytes > kMostValueBytes) {
    call.refuse("value_type", "can have " + std::to_string(kMostValueBytes) + " bytes, not " + std::to_string(bytes));
  }
  if (!is_power_of_two(alignment) || bytes % alignment != 0) {
    call.refuse("value_type", "must have an alignment that is a power of two and divides its " + std::to_string(bytes) +
                                  " bytes, not " + std::to_string(alignment));
  }
}

void choose_tiles(radix::Job& job, const DeviceLimits& limits) {
  using radix::Tiles;
  constexpr std::int64_t kMostForSmall = 1 << 19;
  constexpr std::int64_t kMostForMedium = 1 << 23;
  if (job.count > kMostForSmall) job.tiles = Tiles::kMedium;
  if (job.count > kMostForMedium && radix::has_large_tiles(limits)) job.tiles = Tiles::kLarge;
  // Scratch that is enough for one count must be enough for smaller ones, which can have more tiles.
  const auto tiles_up_to = [&](Tiles tiles, std::int64_t most) {
    const int size = radix::tile_shape(tiles, job.arrays.key_type.bytes, job.arrays.value_type.bytes).size();
    return (std::min(job.count, most) + size - 1) / size;
  };
  job.least_tiles = std::max(tiles_up_to(Tiles::kSmall, kMostForSmall), tiles_up_to(Tiles::kMedium, kMostForMedium));
}

}  // namespace

void radix_sort(const SortArrays& arrays, std::int64_t count, const SortOptions& options, On on) {
  Call call(arrays.value_type.bytes == 0 ? "sort_keys" : "sort_pairs", on);
  require_types(call, arrays);
  require_sort_arrays(call, arrays, arrays.key_type.bytes, count);
  const BitRange bits = require_bit_range(call, options, arrays.key_type);
  if (count == 0) return;
  radix::Job job{arrays, count, options.order, bits};
  choose_tiles(job, call.queue().limits);
  radix::run(call, job);
}

}  // namespace unspool::gpu
