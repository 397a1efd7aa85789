#include "backend/cpu/weights/quantised_panels.h"

#include <algorithm>
#include <bit>
#include <cstdint>
#include <vector>

namespace unspool::cpu {
namespace {

constexpr std::uint32_t kEachByte = 0x01010101;

/// One output's lane in each vector of its panel.
template <int kBits>
class CodeColumn {
 public:
  CodeColumn(const PackedMatrix& matrix, int output)
      : lanes_(matrix.panel_width / 2),
        half_(static_cast<int>(matrix.column_of(output) % matrix.panel_width / lanes_)),
        words_(reinterpret_cast<std::uint32_t*>(matrix.panel(output / matrix.panel_width)) +
               matrix.column_of(output) % lanes_) {}

  /// Reads whole groups. The panel must have been zero.
  void write(const float* values, int blocks, const WeightQuantiser& quantiser) const {
    std::array<std::uint32_t, kLayout.group_blocks * kBlockSteps> group{};
    for (int block = 0; block < blocks; ++block) {
      if (block % kLayout.group_blocks == 0) {
        const int k = block * kBlockDepth;
        const float* importance = quantiser.importance == nullptr ? nullptr : quantiser.importance + k;
        const float scale =
            quantiser.quantise_group(values + k, kBits, importance, reinterpret_cast<std::uint8_t*>(group.data()));
        word(kLayout.scales_at(block)) |= std::bit_cast<std::uint32_t>(scale) >> 16 << 16 * half_;
      }
      const std::uint32_t* steps = &group[block % kLayout.group_blocks * kBlockSteps];
      for (int step = 0; step < kBlockSteps; ++step) {
        for_each_piece(block, step, [&](std::uint32_t& stored, int at, int from, std::uint32_t mask) {
          stored |= (steps[step] >> from & mask) << at;
        });
      }
    }
  }

  void add_to(float* sums, int depth) const {
    for (int block = 0; block * kBlockDepth < depth; ++block, sums += kBlockDepth) {
      const float scale = bf16_to_float(word(kLayout.scales_at(block)) >> 16 * half_);
      std::array<std::uint32_t, kBlockSteps> steps{};
      for (int step = 0; step < kBlockSteps; ++step) {
        for_each_piece(block, step, [&](std::uint32_t stored, int at, int from, std::uint32_t mask) {
          steps[step] |= (stored >> at & mask) << from;
        });
      }
      const auto codes = std::bit_cast<std::array<std::uint8_t, kBlockDepth>>(steps);
      const int count = std::min(kBlockDepth, depth - block * kBlockDepth);
      for (int k = 0; k < count; ++k) sums[k] += static_cast<float>(codes[k] - kOffset) * scale;
    }
  }

 private:
  static constexpr CodeLayout kLayout{kBits};
  static constexpr int kOffset = 1 << (kBits - 1);

  std::uint32_t& word(std::ptrdiff_t vector) const { return words_[vector * lanes_]; }

  /// Calls visit(word, shift in the word, shift in the codes, mask) for each word that holds bits of a step's codes.
  template <class Visit>
  void for_each_piece(int block, int step, const Visit& visit) const {
    const std::ptrdiff_t first = kLayout.codes_at(block);
    const int operand = 2 * step + half_;
    const int trio = step / 2 * 3;
    if (kBits == 8) return visit(word(first + operand), 0, 0, 0xff * kEachByte);
    if (kBits == 4) return visit(word(first + step), 4 * half_, 0, 0x0f * kEachByte);
    if (operand % 4 < 3) return visit(word(first + trio + operand % 4), 0, 0, 0x3f * kEachByte);
    for (int i = 0; i < 3; ++i) visit(word(first + trio + i), 6, 2 * i, 0x03 * kEachByte);
  }

  std::ptrdiff_t lanes_;
  int half_;
  std::uint32_t* words_;
};

template <class Use>
void with_column(const PackedMatrix& matrix, int output, const Use& use) {
  if (matrix.bits == 4) return use(CodeColumn<4>(matrix, output));
  if (matrix.bits == 6) return use(CodeColumn<6>(matrix, output));
  use(CodeColumn<8>(matrix, output));
}

}  // namespace

void quantise_panels(const PackedMatrix& matrix, const Weight& weight, const WeightQuantiser& quantiser, int begin,
                     int end) {
  const std::size_t depth = matrix.depth;
  std::vector<float> rows(depth * matrix.panel_width);
  std::vector<float> padded(round_up(matrix.depth, group_size(matrix.bits)));
  const int blocks = ceil_div(matrix.depth, kBlockDepth);
  for (int panel = begin; panel < end; ++panel) {
    const int first = panel * matrix.panel_width;
    const int count = std::min(matrix.panel_width, matrix.outputs - first);
    weight.read_rows(first, count, DType::kF32, rows.data());
    for (int row = 0; row < count; ++row) {
      std::copy_n(&rows[row * depth], depth, padded.begin());
      with_column(matrix, first + row, [&](const auto& column) { column.write(padded.data(), blocks, quantiser); });
    }
  }
}

void add_quantised_row(const PackedMatrix& matrix, int output, float* sums) {
  with_column(matrix, output, [&](const auto& column) { column.add_to(sums, matrix.depth); });
}

}  // namespace unspool::cpu
