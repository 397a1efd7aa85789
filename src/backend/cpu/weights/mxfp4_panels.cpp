#include "backend/cpu/weights/mxfp4_panels.h"

#include <algorithm>
#include <cstdint>
#include <vector>

namespace unspool::cpu {
namespace {

static_assert(Mxfp4Block::kValues == kBlockDepth);

/// One output's lane in each vector of its panel.
struct Mxfp4Column {
  Mxfp4Column(const PackedMatrix& matrix, int output)
      : lanes(matrix.panel_width / 2),
        half(matrix.column_of(output) % matrix.panel_width / lanes),
        words(reinterpret_cast<std::uint32_t*>(matrix.panel(output / matrix.panel_width)) +
              matrix.column_of(output) % lanes) {}

  std::uint32_t& word(std::ptrdiff_t block, int vector) const {
    return words[(block * Mxfp4Layout::kBlockVectors + vector) * lanes];
  }

  int lanes;
  int half;
  std::uint32_t* words;
};

/// 2^(exponent - 127). The least is subnormal.
std::uint32_t bf16_power(std::uint32_t exponent) { return exponent == 0 ? 0x40 : exponent << 7; }

/// Gives each of a byte's two codes a byte of its own.
std::uint32_t spread_pair(std::uint32_t pair) { return (pair | pair << 4) & 0x0f0f; }

}  // namespace

void pack_mxfp4_panels(const PackedMatrix& matrix, const Weight& weight, int begin, int end) {
  std::vector<Mxfp4Block> row(matrix.depth / kBlockDepth);
  for (int output = begin * matrix.panel_width; output < std::min(end * matrix.panel_width, matrix.outputs); ++output) {
    weight.read_blocks(output, 1, row.data());
    const Mxfp4Column column(matrix, output);
    for (int block = 0; block < std::ssize(row); ++block) {
      column.word(block, 0) |= bf16_power(row[block].exponent) << 16 * column.half;
      const std::uint8_t* pairs = row[block].codes.data();
      for (int vector = 1; vector < Mxfp4Layout::kBlockVectors; ++vector, pairs += 2) {
        column.word(block, vector) |= (spread_pair(pairs[0]) | spread_pair(pairs[1]) << 16) << 4 * column.half;
      }
    }
  }
}

void add_mxfp4_row(const PackedMatrix& matrix, int output, float* sums) {
  constexpr int kWordDepth = Mxfp4Layout::kWordDepth;
  const Mxfp4Column column(matrix, output);
  for (int k = 0; k < matrix.depth; ++k) {
    const int block = k / kBlockDepth;
    const float scale = bf16_to_float(column.word(block, 0) >> 16 * column.half);
    const std::uint32_t code =
        column.word(block, 1 + k % kBlockDepth / kWordDepth) >> (k % kWordDepth * 8 + 4 * column.half);
    sums[k] += Mxfp4Block::kMagnitudes[code & 7] * ((code & 8) != 0 ? -scale : scale);
  }
}

}  // namespace unspool::cpu
