#include "base/quant/random_codes.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>

#include "base/dtype.h"

namespace unspool::quant {
namespace {

/// The stored bits of a number above 0, near `value`.
std::uint32_t bits_near(const Field& field, float value) {
  const auto word = std::bit_cast<std::uint32_t>(value);
  switch (field.encoding) {
    case Encoding::kInteger:
      return std::clamp(static_cast<int>(std::lround(value)) + field.bias, 0, (1 << field.bits) - 1);
    case Encoding::kE4M3: return (word >> 20) - (120 << 3);
    case Encoding::kE8M0: return word >> 23;
    case Encoding::kF16: return float_to_f16(value);
    case Encoding::kF32: return word >> (32 - field.bits);
    default: return 0;
  }
}

class RandomCodes final : public CodeSource {
 public:
  RandomCodes(WeightFormat format, std::int64_t columns, std::uint64_t seed, float deviation)
      : layout_(format, columns), columns_(columns), seed_(seed) {
    const Format described = format.description();
    // Clearing a bit keeps FP8 from NaN.
    const unsigned mask = described.code.encoding == Encoding::kE4M3 ? 0xfe : (1U << described.code.bits) - 1;
    code_mask_ = mask * std::uint64_t{0x0101010101010101};
    float mean = 0;
    float square = 0;
    for (unsigned code = 0; code < 256; ++code) {
      const float number = number_of(described.code, code & mask, described.table);
      mean += number / 256;
      square += number * number / 256;
    }
    const float scale = deviation / std::sqrt(square - mean * mean);
    const bool has_both = described.group.bits() > 0 && described.block.bits() > 0;
    const float factor = has_both ? (described.group.scale.bits > 4 ? 20 : 9) : 1;
    const bool is_zero_point = described.offset == Offset::kZeroPoint;
    for (std::size_t i = 0; i < kChoices; ++i) {
      const auto vary = [&](std::size_t turn) { return 0.75F + static_cast<float>(turn % kChoices) * 0.5F / kChoices; };
      const float own_scale = scale * vary(i);
      const float own_offset = is_zero_point ? mean + 6 * (vary(3 * i) - 1) : mean * own_scale;
      const auto word = [](const Level& level, float first, float second) {
        return word_of(level, bits_near(level.scale, first), bits_near(level.offset, second));
      };
      groups_[i] = has_both ? word(described.group, factor * vary(i), factor * vary(i) + static_cast<float>(i % 3) - 1)
                            : word(described.group, own_scale, own_offset);
      blocks_[i] = word(described.block, own_scale / factor, own_offset / factor);
    }
  }

  void read(std::span<const Read> rows) const override {
    for (const auto& [row, to] : rows) {
      const std::uint64_t state = gpu::random_bits(seed_, row);
      std::uint64_t draws = 0;
      const auto choose = [&](const Words& choices, std::uint32_t* words, std::int64_t count) {
        std::uint64_t bits = 0;
        for (std::int64_t i = 0; i < count; ++i, bits /= kChoices) {
          if (i % 16 == 0) bits = gpu::random_bits(state, draws++);
          words[i] = choices[bits % kChoices];
        }
      };
      choose(blocks_, to.blocks, layout_.blocks);
      choose(groups_, to.groups, layout_.groups);
      const auto next_codes = [&] { return gpu::random_bits(state, draws++) & code_mask_; };
      std::int64_t column = 0;
      for (; column + 8 <= columns_; column += 8) {
        const std::uint64_t codes = next_codes();
        std::memcpy(to.codes + column, &codes, sizeof codes);
      }
      const std::uint64_t last = next_codes();
      std::memcpy(to.codes + column, &last, columns_ - column);
    }
  }

 private:
  static constexpr std::size_t kChoices = 16;
  using Words = std::array<std::uint32_t, kChoices>;

  CodeRowLayout layout_;
  std::int64_t columns_;
  std::uint64_t seed_;
  std::uint64_t code_mask_ = 0;
  Words groups_{};
  Words blocks_{};
};

}  // namespace

std::shared_ptr<const CodeSource> random_codes(WeightFormat format, std::int64_t columns, std::uint64_t seed,
                                               float deviation) {
  return std::make_shared<const RandomCodes>(format, columns, seed, deviation);
}

}  // namespace unspool::quant
