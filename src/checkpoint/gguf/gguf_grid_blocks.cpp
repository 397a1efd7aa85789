#include "checkpoint/gguf/gguf_grid_blocks.h"

#include <bit>

#include "base/dtype.h"
#include "checkpoint/gguf/gguf_grids.h"

namespace unspool::gguf {
namespace {

constexpr std::uint64_t kEachByte = 0x0101'0101'0101'0101;

void store_eight(std::uint64_t eight, Out codes) { std::memcpy(codes, &eight, sizeof(eight)); }

/// The format's table is the negative sizes and then the positive ones, all in rising order.
template <std::uint64_t kSizes>
void store_signed(std::uint64_t sizes, std::uint32_t signs, Out codes) {
  const std::uint64_t is_negative = kBitsAsBytes[signs] * 0xff;
  store_eight((((kSizes - 1) * kEachByte - sizes) & is_negative) | ((kSizes * kEachByte + sizes) & ~is_negative),
              codes);
}

/// The eighth sign makes the number of minus signs even.
std::uint32_t with_parity(std::uint32_t bits) {
  const std::uint32_t seven = bits & 127;
  return seven | static_cast<std::uint32_t>(__builtin_parity(seven)) << 7;
}

/// A point's digits stand for -1, 0 and 1, all shifted by an eighth.
void store_iq1(std::uint32_t index, bool shifts_down, Out codes) {
  store_eight(2 * kIq1Grid[index] + (shifts_down ? 0 : kEachByte), codes);
}

/// The types count their scales and values in fractions, and the formats in whole numbers.
std::uint32_t divided_half(std::uint32_t half, float divisor) {
  return std::bit_cast<std::uint32_t>(f16_to_float(static_cast<std::uint16_t>(half)) / divisor);
}

std::uint32_t nibble_at(In from, int index) { return from[index / 2] >> index % 2 * 4 & 15; }

}  // namespace

std::uint32_t decode_iq1_s(In from, Words groups, Out codes) {
  for (int run = 0; run < 8; ++run) {
    const std::uint32_t high = half_at(from + 34 + 2 * run);
    groups[2 * run] = groups[2 * run + 1] = 2 * (high >> 12 & 7) + 1;
    for (int i = 0; i < 4; ++i) {
      store_iq1(from[2 + 4 * run + i] | (high >> 3 * i & 7) << 8, high >> 15 != 0, codes + 32 * run + 8 * i);
    }
  }
  return divided_half(half_at(from), 8);
}

std::uint32_t decode_iq1_m(In from, Words groups, Out codes) {
  for (int i = 0; i < 32; ++i) {
    const std::uint32_t high = nibble_at(from + 32, i);
    store_iq1(from[i] | (high & 7) << 8, high >> 3 != 0, codes + 8 * i);
  }
  // The block's scale is in the top nibbles of the words that hold those of the groups.
  std::uint32_t scale = 0;
  for (int run = 0; run < 4; ++run) {
    const std::uint32_t word = half_at(from + 48 + 2 * run);
    for (int i = 0; i < 4; ++i) groups[4 * run + i] = 2 * (word >> 3 * i & 7) + 1;
    scale |= (word >> 12) << 4 * run;
  }
  return divided_half(scale, 8);
}

std::uint32_t decode_iq2_xxs(In from, Words groups, Out codes) {
  for (int run = 0; run < 8; ++run) {
    const auto word = load<std::uint32_t>(from + 6 + 8 * run);
    groups[2 * run] = groups[2 * run + 1] = 2 * (word >> 28) + 1;
    for (int i = 0; i < 4; ++i) {
      store_signed<3>(kIq2XxsGrid[from[2 + 8 * run + i]], with_parity(word >> 7 * i), codes + 32 * run + 8 * i);
    }
  }
  return divided_half(half_at(from), 8);
}

std::uint32_t decode_iq2_xs(In from, Words groups, Out codes) {
  for (int i = 0; i < 32; ++i) {
    const std::uint32_t word = half_at(from + 2 + 2 * i);
    store_signed<3>(kIq2XsGrid[word & 511], with_parity(word >> 9), codes + 8 * i);
  }
  for (int g = 0; g < 16; ++g) groups[g] = 2 * nibble_at(from + 66, g) + 1;
  return divided_half(half_at(from), 8);
}

std::uint32_t decode_iq2_s(In from, Words groups, Out codes) {
  for (int i = 0; i < 32; ++i) {
    const int index = from[2 + i] | (from[66 + i / 4] >> i % 4 * 2 & 3) << 8;
    store_signed<3>(kIq2SGrid[index], from[34 + i], codes + 8 * i);
  }
  for (int g = 0; g < 16; ++g) groups[g] = 2 * nibble_at(from + 74, g) + 1;
  return divided_half(half_at(from), 8);
}

std::uint32_t decode_iq3_xxs(In from, Words groups, Out codes) {
  for (int g = 0; g < 8; ++g) {
    const auto word = load<std::uint32_t>(from + 66 + 4 * g);
    groups[g] = 2 * (word >> 28) + 1;
    for (int i = 0; i < 4; ++i) {
      const std::uint8_t* pair = from + 2 + 8 * g + 2 * i;
      store_signed<8>(kIq3XxsGrid[pair[0]] | kIq3XxsGrid[pair[1]] << 32, with_parity(word >> 7 * i),
                      codes + 32 * g + 8 * i);
    }
  }
  return divided_half(half_at(from), 4);
}

std::uint32_t decode_iq3_s(In from, Words groups, Out codes) {
  const auto point = [from](int i) { return kIq3SGrid[from[2 + i] | (from[66 + i / 8] >> i % 8 & 1) << 8]; };
  for (int i = 0; i < 32; ++i) store_signed<8>(point(2 * i) | point(2 * i + 1) << 32, from[74 + i], codes + 8 * i);
  for (int g = 0; g < 8; ++g) groups[g] = 2 * nibble_at(from + 106, g) + 1;
  return half_at(from);
}

}  // namespace unspool::gguf
