#pragma once

// How the inputs of an integer product lie in memory.

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>

#include "backend/cpu/weights/code_layout.h"
#include "base/arithmetic.h"

namespace unspool::cpu {

/// Comes before the int8 codes of the inputs in one integer sum (CodeLayout::sum_depth): input = code * scale.
struct InputHeader {
  /// The sum starts here, which cancels the bias of the weights' bytes.
  std::uint32_t start;
  /// That of the inputs' block. NaN where one of those is not finite.
  float scale;
  /// Of the rounded inputs, for the weights' offset.
  float total;

  std::int8_t* codes() { return reinterpret_cast<std::int8_t*>(this + 1); }
  const std::int8_t* codes() const { return reinterpret_cast<const std::int8_t*>(this + 1); }
};

/// A block of inputs is one or two headers, each with its codes.
constexpr int input_block_bytes(int sum_depth) {
  return kBlockDepth + kBlockDepth / sum_depth * static_cast<int>(sizeof(InputHeader));
}

inline InputHeader& header_at(std::byte* at) { return *reinterpret_cast<InputHeader*>(at); }
inline const InputHeader& header_at(const std::byte* at) { return *reinterpret_cast<const InputHeader*>(at); }

/// An outlier makes its block's scale so large that the other values round to almost nothing. What rounding left over
/// in a row's coarsest blocks is therefore quantised again, and multiplied after the rest of its chunk.
struct Remainders {
  static constexpr int kMost = 4;

  int count;
  std::array<int, kMost> blocks;
  std::array<std::array<std::byte, input_block_bytes(kRunDepth)>, kMost> inputs;
};

/// A product's inputs, quantised for a weight's layout and cut into the same chunks. All rows of a chunk lie together,
/// so that a product reads them in one run.
class QuantisedRows {
 public:
  QuantisedRows() = default;
  QuantisedRows(std::byte* memory, int rows, const CodeLayout& layout)
      : remainders_(reinterpret_cast<Remainders*>(memory)),
        data_(memory + sizeof(Remainders) * rows),
        rows_(rows),
        chunk_blocks_(layout.whole.depth / kBlockDepth),
        blocks_((layout.chunks - 1) * chunk_blocks_ + ceil_div(layout.last.depth, kBlockDepth)),
        block_bytes_(input_block_bytes(layout.sum_depth)) {}

  /// Enough for one row of any layout, and any depth up to this.
  static std::size_t row_bytes(int depth) {
    const std::size_t blocks = ceil_div(depth, kBlockDepth) + kMostChunkDepth / kBlockDepth;
    return sizeof(Remainders) + blocks * input_block_bytes(kRunDepth);
  }

  int blocks() const { return blocks_; }
  int chunk_blocks() const { return chunk_blocks_; }
  std::ptrdiff_t block_bytes() const { return block_bytes_; }
  /// The distance between a chunk's rows.
  std::ptrdiff_t stride() const { return chunk_blocks_ * block_bytes(); }
  /// A row's part of the chunk that starts with `first_block`.
  std::byte* chunk(int first_block, int row) const {
    return data_ + first_block * block_bytes() * rows_ + row * stride();
  }
  std::byte* block(int index, int row) const {
    return chunk(index - index % chunk_blocks_, row) + index % chunk_blocks_ * block_bytes();
  }
  Remainders& remainders(int row) const { return remainders_[row]; }
  /// Copies the first row to that of other rows for the same layout.
  void copy_row(const QuantisedRows& to) const {
    to.remainders(0) = remainders(0);
    for (int first = 0; first < blocks_; first += chunk_blocks_) {
      std::copy_n(chunk(first, 0), std::min(chunk_blocks_, blocks_ - first) * block_bytes(), to.chunk(first, 0));
    }
  }
  /// No rows give no rows.
  QuantisedRows from_row(int row) const {
    if (data_ == nullptr) return {};
    QuantisedRows rest = *this;
    rest.remainders_ += row;
    rest.data_ = chunk(0, row);
    return rest;
  }

 private:
  Remainders* remainders_ = nullptr;
  std::byte* data_ = nullptr;
  int rows_ = 0;
  int chunk_blocks_ = 0;
  int blocks_ = 0;
  int block_bytes_ = 0;
};

}  // namespace unspool::cpu
