#pragma once

// The launches of one onesweep radix sort: a histogram of all digits, then one pass for each digit from the lowest up.

#include <algorithm>

#include "gpu/sort/digit_pass.cuh"
#include "gpu/sort/radix_job.h"

#pragma GCC visibility push(hidden)

namespace unspool::gpu::radix {

template <Tiles kTiles, class Bits, class Value>
struct PassShape {
  static constexpr TileShape kShape =
      tile_shape(kTiles, sizeof(Bits), std::is_same_v<Value, NoValue> ? 0 : sizeof(Value));
  static constexpr int kThreads = kShape.threads;
  static constexpr int kItems = kShape.items;
  static constexpr int kBlocks = kShape.blocks;
  static constexpr int kWindow = kShape.window;
  static constexpr int kCapability = kTiles == Tiles::kLarge ? kLargeTileCapability : 0;
};

template <class Bits>
struct PassKernel {
  void (*kernel)(PassParams<Bits>);
  int threads;
  int tile;
  int shared_bytes;
};

template <Tiles kTiles, class Bits, class Value>
PassKernel<Bits> pass_kernel() {
  using Shape = PassShape<kTiles, Bits, Value>;
  using Memory = PassMemory<Shape, Bits, Value>;
  static_assert(kTiles == Tiles::kLarge || sizeof(Memory) <= kPlainSharedBytes);
  return {digit_pass<Shape, Bits, Value>, Shape::kThreads, Memory::kTile, sizeof(Memory)};
}

template <class Bits>
void run_passes(Call& call, const Job& job, const PassKernel<Bits>& pass_kernel) {
  const auto divide_up = [](std::int64_t a, std::int64_t b) { return (a + b - 1) / b; };
  const SortArrays& arrays = job.arrays;
  const int passes = std::max(1, (job.bits.end - job.bits.begin + kDigitBits - 1) / kDigitBits);
  const std::int64_t all_tiles = divide_up(job.count, pass_kernel.tile);
  const std::int64_t most_tiles = divide_up(job.portion, pass_kernel.tile);
  const std::int64_t portions = divide_up(all_tiles, most_tiles);
  const std::int64_t tiles = divide_up(all_tiles, portions);
  const std::int64_t launches = passes * portions;

  // For each launch, the starts of its digits; then, for each launch, its tile counter.
  Offset* starts = nullptr;
  const std::size_t start_words = launches * (kDigits + 1);
  std::uint32_t* statuses = nullptr;
  Bits* spare_keys = nullptr;
  char* spare_values = nullptr;
  const bool runs = call.take_scratch([&](Carver& carver) {
    starts = carver.take<Offset>(start_words);
    statuses = carver.take<std::uint32_t>(std::max(std::min(all_tiles, most_tiles), job.least_tiles) * kDigits);
    if (passes == 1) return;
    spare_keys = carver.take<Bits>(job.count);
    spare_values = carver.take<char>(job.count * arrays.value_type.bytes);
  });
  if (!runs) return;

  PassParams<Bits> p{};
  p.keys = static_cast<const Bits*>(arrays.keys);
  p.values = arrays.values;
  p.word_bytes = static_cast<int>(std::min<std::size_t>(arrays.value_type.alignment, 8));
  p.value_words = static_cast<int>(arrays.value_type.bytes / p.word_bytes);
  p.count = job.count;
  p.key = RadixKey<Bits>::of(arrays.key_type.kind, job.order);
  p.tiles_taken = starts + launches * kDigits;
  p.look_back = {statuses, 0};
  // An empty range has no digit to shift to, and its one pass is a copy.
  const BitRange bits = job.bits.begin < job.bits.end ? job.bits : BitRange{};

  Queue queue = call.queue();
  // The first kernel waits for all that the caller put on the stream.
  const auto overlap_from_now = [&] { queue.overlap = queue.limits.code_capability >= 90; };
  if (all_tiles > 1) {
    call.clear(starts, start_words * sizeof(Offset));
    launch_histogram<Bits>({p.keys, p.count, p.key, bits, passes, starts, reinterpret_cast<uint4*>(statuses),
                            static_cast<int>(tiles * kDigits / 4), 0},
                           queue);
    overlap_from_now();
  }
  for (int pass = 0; pass < passes; ++pass) {
    const bool to_output = (passes - pass) % 2 == 1;
    p.sorted_keys = to_output ? static_cast<Bits*>(arrays.sorted_keys) : spare_keys;
    p.sorted_values = to_output ? arrays.sorted_values : spare_values;
    p.shift = bits.begin + pass * kDigitBits;
    p.mask = digit_mask(p.shift, bits.end);
    for (std::int64_t portion = 0; portion < portions; ++portion) {
      const auto starts_of = [&](std::int64_t which) { return starts + (which * passes + pass) * kDigits; };
      p.first = portion * tiles * pass_kernel.tile;
      p.starts = starts_of(portion);
      p.next_starts = portion + 1 < portions ? starts_of(portion + 1) : nullptr;
      launch("digit_pass", pass_kernel.kernel,
             {static_cast<unsigned>(tiles), pass_kernel.threads, pass_kernel.shared_bytes}, queue, p);
      overlap_from_now();
      ++p.tiles_taken;
      p.look_back.nothing_yet += DigitLookBack::kTotal;
    }
    p.keys = p.sorted_keys;
    p.values = p.sorted_values;
  }
}

}  // namespace unspool::gpu::radix

#pragma GCC visibility pop
