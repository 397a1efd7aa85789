#include "backend/cpu/weights/code_layout.h"

#include <bit>

#include "base/arithmetic.h"
#include "base/quant/code_row.h"

namespace unspool::cpu {
namespace {

using quant::Encoding;

CodeBytes code_bytes_of(const quant::Format& format) {
  const quant::Field& code = format.code;
  if (code.encoding == Encoding::kInteger) return {.bias = code.bias, .largest = (1 << code.bits) - 1};
  if (code.encoding == Encoding::kE4M3) return {};
  CodeBytes bytes{.unit = code.encoding == Encoding::kE2M1 ? 0.5F : 1, .is_index = true};
  std::array<int, 16> numbers{};
  for (unsigned i = 0; i < numbers.size(); ++i) {
    numbers[i] = static_cast<int>(quant::number_of(code, i, format.table) / bytes.unit);
  }
  bytes.bias = -std::ranges::min(numbers);
  bytes.largest = std::ranges::max(numbers) + bytes.bias;
  std::ranges::transform(numbers, bytes.table.begin(), [&](int number) { return number + bytes.bias; });
  return bytes;
}

int significant_bits(const quant::Field& field) {
  switch (field.encoding) {
    case Encoding::kE8M0: return 1;
    case Encoding::kE4M3: return 4;
    case Encoding::kF16: return 11;
    case Encoding::kF32: return field.bits - 8;
    default: return field.bits;
  }
}

/// Chunks are about equal, and none holds a part of a block beside another block.
int chunk_depth_for(int block_columns, int depth) {
  constexpr int kLargestGroup = 64;
  const int granule =
      block_columns >= depth ? kLargestGroup : std::min<int>(block_columns, std::bit_floor(unsigned{kMostChunkDepth}));
  return round_up(ceil_div(depth, ceil_div(depth, kMostChunkDepth / granule * granule)), granule);
}

Chunk chunk_of(const quant::Format& format, int block_columns, int depth) {
  // A lane of 32 bits serves both halves of the panel.
  constexpr int kBitsOfAHalf = 16;
  const int padded = round_up(depth, kBlockDepth);
  Chunk chunk{.depth = depth,
              .blocks = format.block.bits() > 0 ? ceil_div(padded, block_columns) : 0,
              .groups = format.group.bits() > 0 ? ceil_div(padded, format.group_columns) : 0};
  chunk.groups_at = ceil_div(chunk.blocks * format.block.bits(), kBitsOfAHalf);
  chunk.codes_at = chunk.groups_at + ceil_div(chunk.groups * format.group.bits(), kBitsOfAHalf);
  chunk.vectors = chunk.codes_at + padded / kRunDepth * format.code.bits;
  return chunk;
}

}  // namespace

CodeLayout::CodeLayout(quant::WeightFormat weight_format, int depth) : format(weight_format) {
  const quant::Format described = format.description();
  bits = described.code.bits;
  is_float = described.code.encoding == Encoding::kE4M3;
  bytes = code_bytes_of(described);
  has_offsets = described.offset != quant::Offset::kNone;
  has_long_scales = significant_bits(described.group.scale) + significant_bits(described.block.scale) > 22;
  sum_depth = std::min(described.group_columns, kBlockDepth);

  const int block_columns = format.block_columns >= depth ? quant::WeightFormat::kWholeRow : format.block_columns;
  block_shift = std::countr_zero<unsigned>(block_columns);
  scale_shift = described.group.bits() > 0 ? std::countr_zero<unsigned>(described.group_columns) : block_shift;
  whole = chunk_of(described, block_columns, chunk_depth_for(block_columns, depth));
  chunks = ceil_div(depth, whole.depth);
  last = chunk_of(described, block_columns, depth - (chunks - 1) * whole.depth);
}

}  // namespace unspool::cpu
