#pragma once

// Each decoder moves the bits of one block into the fields of its format (base/quant/format.h). The loops have fixed
// lengths and their pointers are restricted, so that compilers vectorise them.

#include <array>
#include <cstdint>
#include <cstring>

namespace unspool::gguf {

using In = const std::uint8_t* __restrict;
using Words = std::uint32_t* __restrict;
using Out = std::uint8_t* __restrict;

/// Writes a word for each group and a byte for each code. A block of 256 weights has a word too, which is returned.
using BlockDecoder = std::uint32_t (*)(In, Words, Out);

template <class T>
T load(In from) {
  T value;
  std::memcpy(&value, from, sizeof(T));
  return value;
}

inline std::uint32_t half_at(In from) { return load<std::uint16_t>(from); }

/// Bit i of the index becomes byte i.
inline constexpr std::array<std::uint64_t, 256> kBitsAsBytes = [] {
  std::array<std::uint64_t, 256> table{};
  for (std::uint64_t bits = 0; bits < table.size(); ++bits) {
    for (int i = 0; i < 8; ++i) table[bits] |= (bits >> i & 1) << 8 * i;
  }
  return table;
}();

/// Byte j holds codes j and kBytes + j.
template <int kBytes>
void split_nibbles(In from, Out codes) {
  for (int j = 0; j < kBytes; ++j) codes[j] = from[j] & 15;
  for (int j = 0; j < kBytes; ++j) codes[kBytes + j] = from[j] >> 4;
}

/// Byte j holds kBits more bits, from bit kAt up, of codes j, 32 + j and so on. At bit 0 they are the first.
template <int kBits, int kAt, int kRun = 0>
void add_planes(In from, Out codes) {
  for (int j = 0; j < 32; ++j) {
    const auto bits = static_cast<std::uint8_t>(from[j] >> kRun * kBits & ((1 << kBits) - 1));
    codes[32 * kRun + j] = static_cast<std::uint8_t>(kAt == 0 ? bits : codes[32 * kRun + j] | bits << kAt);
  }
  if constexpr ((kRun + 1) * kBits < 8) add_planes<kBits, kAt, kRun + 1>(from, codes);
}

/// A word of fifth bits, and then the nibbles.
inline void five_bit_codes(In from, Out codes) {
  split_nibbles<16>(from + 4, codes);
  for (int i = 0; i < 4; ++i) {
    const std::uint64_t eight = load<std::uint64_t>(codes + 8 * i) | kBitsAsBytes[from[i]] << 4;
    std::memcpy(codes + 8 * i, &eight, sizeof(eight));
  }
}

/// Q4_1 and Q5_1 add their offset, which the formats subtract.
inline std::uint32_t scale_and_negated_offset(In from) { return load<std::uint32_t>(from) ^ 0x8000'0000; }

/// Also IQ4_NL.
inline std::uint32_t decode_q4_0(In from, Words groups, Out codes) {
  groups[0] = half_at(from);
  split_nibbles<16>(from + 2, codes);
  return 0;
}

inline std::uint32_t decode_q4_1(In from, Words groups, Out codes) {
  groups[0] = scale_and_negated_offset(from);
  split_nibbles<16>(from + 4, codes);
  return 0;
}

inline std::uint32_t decode_q5_0(In from, Words groups, Out codes) {
  groups[0] = half_at(from);
  five_bit_codes(from + 2, codes);
  return 0;
}

inline std::uint32_t decode_q5_1(In from, Words groups, Out codes) {
  groups[0] = scale_and_negated_offset(from);
  five_bit_codes(from + 4, codes);
  return 0;
}

inline std::uint32_t decode_q8_0(In from, Words groups, Out codes) {
  groups[0] = half_at(from);
  for (int j = 0; j < 32; ++j) codes[j] = from[2 + j] ^ 0x80;
  return 0;
}

inline std::uint32_t decode_q2_k(In from, Words groups, Out codes) {
  for (int g = 0; g < 16; ++g) groups[g] = from[g];
  for (int half = 0; half < 2; ++half) add_planes<2, 0>(from + 16 + 32 * half, codes + 128 * half);
  return load<std::uint32_t>(from + 80);
}

inline std::uint32_t decode_q3_k(In from, Words groups, Out codes) {
  for (int half = 0; half < 2; ++half) add_planes<2, 0>(from + 32 + 32 * half, codes + 128 * half);
  add_planes<1, 2>(from, codes);
  for (int g = 0; g < 16; ++g) {
    groups[g] = (from[96 + g % 8] >> g / 8 * 4 & 15) | (from[104 + g % 4] >> g / 4 * 2 & 3) << 4;
  }
  return half_at(from + 108);
}

/// Eight scales and offsets of six bits, in 12 bytes. The last four of each are in two pieces.
inline void six_bit_pairs(In from, Words groups) {
  for (int g = 0; g < 4; ++g) {
    const std::uint32_t scale = from[g];
    const std::uint32_t offset = from[4 + g];
    const std::uint32_t nibbles = from[8 + g];
    groups[g] = (scale & 63) | (offset & 63) << 6;
    groups[4 + g] = (nibbles & 15) | (scale >> 6) << 4 | (nibbles >> 4) << 6 | (offset >> 6) << 10;
  }
}

inline std::uint32_t decode_q4_k(In from, Words groups, Out codes) {
  six_bit_pairs(from + 4, groups);
  for (int run = 0; run < 4; ++run) split_nibbles<32>(from + 16 + 32 * run, codes + 64 * run);
  return load<std::uint32_t>(from);
}

inline std::uint32_t decode_q5_k(In from, Words groups, Out codes) {
  six_bit_pairs(from + 4, groups);
  for (int run = 0; run < 4; ++run) split_nibbles<32>(from + 48 + 32 * run, codes + 64 * run);
  add_planes<1, 4>(from + 16, codes);
  return load<std::uint32_t>(from);
}

inline std::uint32_t decode_q6_k(In from, Words groups, Out codes) {
  for (int half = 0; half < 2; ++half) {
    split_nibbles<64>(from + 64 * half, codes + 128 * half);
    add_planes<2, 4>(from + 128 + 32 * half, codes + 128 * half);
  }
  for (int g = 0; g < 16; ++g) groups[g] = from[192 + g] ^ 0x80U;
  return half_at(from + 208);
}

inline std::uint32_t decode_iq4_xs(In from, Words groups, Out codes) {
  const std::uint32_t high = half_at(from + 2);
  const auto low = load<std::uint32_t>(from + 4);
  for (int g = 0; g < 8; ++g) {
    groups[g] = (low >> 4 * g & 15) | (high >> 2 * g & 3) << 4;
    split_nibbles<16>(from + 8 + 16 * g, codes + 32 * g);
  }
  return half_at(from);
}

inline std::uint32_t decode_mxfp4(In from, Words groups, Out codes) {
  groups[0] = from[0];
  split_nibbles<16>(from + 1, codes);
  return 0;
}

/// A scale has no sign, and E4M3's NaN counts as 0.
inline std::uint32_t decode_nvfp4(In from, Words groups, Out codes) {
  for (int g = 0; g < 4; ++g) {
    const std::uint32_t scale = from[g] & 0x7f;
    groups[g] = scale == 0x7f ? 0 : scale;
    split_nibbles<8>(from + 4 + 8 * g, codes + 16 * g);
  }
  return 0;
}

inline std::uint32_t decode_f8_e4m3(In from, Words /*groups*/, Out codes) {
  codes[0] = from[0];
  return 0;
}

}  // namespace unspool::gguf
