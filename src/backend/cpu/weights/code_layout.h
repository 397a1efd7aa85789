#pragma once

// How quantised weights and their inputs lie in memory. A "code" is a quantised integer, and "depth" is K.

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>

#include "backend/quant/quantiser.h"
#include "base/arithmetic.h"

namespace unspool::cpu {

/// Integer products go through the depth in blocks, and through a block in steps that fill each lane's four bytes.
inline constexpr int kBlockDepth = 32;
inline constexpr int kStepDepth = 4;
inline constexpr int kBlockSteps = kBlockDepth / kStepDepth;

/// A quantised panel, counted in vectors. Each group is one vector of scales, as pairs of bf16, and then its blocks.
///
/// A step has two operands, one for each half of the panel, whose bytes are codes plus 2^(bits - 1). With 8 bits each
/// operand is a vector. With 4 the two share one, the first in the low bits. With 6, three vectors hold an operand each
/// in their low bits, and a fourth between them in their high bits.
struct CodeLayout {
  int bits;
  int group_blocks = group_size(bits) / kBlockDepth;

  constexpr int block_vectors() const { return 2 * bits; }
  constexpr int group_vectors() const { return 1 + group_blocks * block_vectors(); }
  constexpr std::ptrdiff_t scales_at(std::size_t block) const {
    return static_cast<std::ptrdiff_t>(block / group_blocks * group_vectors());
  }
  constexpr std::ptrdiff_t codes_at(std::size_t block) const {
    return scales_at(block) + static_cast<std::ptrdiff_t>(1 + block % group_blocks * block_vectors());
  }
};

/// A panel in MXFP4. Each block is one vector of scales, as pairs of bf16, and then vectors of codes. From its lowest
/// bits up, a lane holds the code for each half of the panel at one depth, then those at the next, and so on.
struct Mxfp4Layout {
  static constexpr int kWordDepth = 4;
  static constexpr int kBlockVectors = 1 + kBlockDepth / kWordDepth;
};

/// One block of a row's inputs, quantised to int8: input = code * scale.
struct InputBlock {
  std::array<std::int8_t, kBlockDepth> codes;
  /// NaN where an input is not finite.
  float scale;
  /// An integer sum starts here, which cancels what was added to the weights' codes.
  std::uint32_t start;
};

/// An outlier makes its block's scale so large that the other values round to almost nothing. What rounding left over
/// in a row's coarsest blocks is therefore quantised again, and multiplied after the rest.
struct Remainders {
  static constexpr int kMost = 4;

  int count;
  std::array<int, kMost> blocks;
  std::array<InputBlock, kMost> inputs;
};

/// A product's inputs, quantised. The depth is cut into equal chunks whose weights stay in the L1 cache, and all rows
/// of a chunk lie together, so that a product reads them in one run.
class QuantisedRows {
 public:
  QuantisedRows() = default;
  QuantisedRows(std::byte* memory, int rows, int depth)
      : remainders_(reinterpret_cast<Remainders*>(memory)),
        data_(reinterpret_cast<InputBlock*>(remainders_ + rows)),
        rows_(rows),
        blocks_(ceil_div(depth, kBlockDepth)),
        chunk_blocks_(round_up(ceil_div(blocks_, ceil_div(blocks_, kMostChunkBlocks)), 2)) {}

  static constexpr int kMostChunkBlocks = 20;

  /// Enough for one row of any depth up to this.
  static std::size_t row_bytes(int depth) {
    return sizeof(Remainders) + sizeof(InputBlock) * round_up(ceil_div(depth, kBlockDepth), kMostChunkBlocks);
  }

  int blocks() const { return blocks_; }
  /// The blocks in a chunk, which make whole groups of the weight. It is also the distance between a chunk's rows.
  int chunk_blocks() const { return chunk_blocks_; }
  /// A row's part of the chunk that starts with `first_block`.
  InputBlock* chunk(int first_block, int row) const {
    return data_ + std::ptrdiff_t{first_block} * rows_ + std::ptrdiff_t{row} * chunk_blocks_;
  }
  InputBlock& block(int index, int row) const {
    return chunk(index - index % chunk_blocks_, row)[index % chunk_blocks_];
  }
  Remainders& remainders(int row) const { return remainders_[row]; }
  /// Copies the first row to that of other rows of the same depth.
  void copy_row(const QuantisedRows& to) const {
    to.remainders(0) = remainders(0);
    for (int first = 0; first < blocks_; first += chunk_blocks_) {
      std::copy_n(chunk(first, 0), std::min(chunk_blocks_, blocks_ - first), to.chunk(first, 0));
    }
  }
  QuantisedRows from_row(int row) const {
    QuantisedRows rest = *this;
    rest.remainders_ += row;
    rest.data_ = chunk(0, row);
    return rest;
  }

 private:
  Remainders* remainders_ = nullptr;
  InputBlock* data_ = nullptr;
  int rows_ = 0;
  int blocks_ = 0;
  int chunk_blocks_ = 0;
};

}  // namespace unspool::cpu
