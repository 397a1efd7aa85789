#pragma once

// How quantised weights lie in memory, in any format of base/quant/format.h. "Depth" is K, and sizes count vectors of
// 32-bit lanes.

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>

#include "base/quant/format.h"

namespace unspool::cpu {

/// A step of an integer product fills each lane's four bytes. A run is the fewest steps that have scales of their own,
/// and a block the inputs that share a scale.
inline constexpr int kStepDepth = 4;
inline constexpr int kRunDepth = 16;
inline constexpr int kBlockDepth = 32;
inline constexpr int kRunSteps = kRunDepth / kStepDepth;
/// A step has an operand for each half of the panel.
inline constexpr int kRunOperands = 2 * kRunSteps;
/// A panel's weights of this depth stay in the L1 cache, at a byte each.
inline constexpr int kMostChunkDepth = 640;

/// Some bits of an operand's codes, at the same place in each byte of one vector.
struct CodePiece {
  int vector = 0;
  /// The lowest of those bits in the stored byte, and in the code.
  int stored_at = 0;
  int code_at = 0;
  int bits = 0;
};

/// A run of codes takes as many vectors as a code has bits. Each holds one operand in the low bits of its bytes, and
/// the other operands follow each other through the high bits. Unused pieces have no bits.
constexpr std::array<CodePiece, 3> pieces_of(int code_bits, int operand) {
  if (operand < code_bits) return {{{operand, 0, 0, code_bits}}};
  const int spare = 8 - code_bits;
  std::array<CodePiece, 3> pieces{};
  for (int i = 0, done = 0; done < code_bits; done += pieces[i++].bits) {
    const int at = (operand - code_bits) * code_bits + done;
    pieces[i] = {at / spare, code_bits + at % spare, done, std::min(spare - at % spare, code_bits - done)};
  }
  return pieces;
}

/// The unsigned bytes that an integer product makes of a format's codes: a code's number is (byte - bias) * unit.
struct CodeBytes {
  int bias = 0;
  int largest = 0;
  float unit = 1;
  /// Whether a code is an index into `table`. Otherwise it is its own byte.
  bool is_index = false;
  std::array<std::uint8_t, 16> table{};
};

/// One stretch of a panel's depth, with all that a product needs for it: the words of its blocks, those of its groups,
/// and then its codes. A level's words are packed end to end along each lane, the panel's two halves in turn.
struct Chunk {
  int depth = 0;
  int blocks = 0;
  int groups = 0;
  int groups_at = 0;
  int codes_at = 0;
  int vectors = 0;
};

/// A quantised panel is its chunks, in order. Codes lie in runs, up to a whole block of inputs. Only FP8, which is
/// multiplied as floats, lies as a panel of floats does.
struct CodeLayout {
  CodeLayout(quant::WeightFormat weight_format, int depth);

  /// Chunk i starts at depth i * whole.depth, and at vector i * whole.vectors.
  const Chunk& chunk(int index) const { return index + 1 < chunks ? whole : last; }
  std::size_t vectors() const { return static_cast<std::size_t>(chunks - 1) * whole.vectors + last.vectors; }

  quant::WeightFormat format;
  int bits = 0;
  bool is_float = false;
  CodeBytes bytes;
  bool has_offsets = false;
  /// Whether a scale may have more than 22 significant bits.
  bool has_long_scales = false;
  /// For int8 without VNNI: inputs get about a bit less, so that a whole block's sum fits 16 bits. That is a third
  /// faster, and serves encoders, whose pooling averages the error out.
  bool has_short_sums = false;
  /// The depth over which integers are summed: a run or a block.
  int sum_depth = 0;
  /// A depth within a chunk, shifted right by these, gives its block and its scale. That is its group's, or its block's
  /// in a format whose groups store nothing.
  int block_shift = 0;
  int scale_shift = 0;
  int chunks = 0;
  Chunk whole;
  Chunk last;
};

}  // namespace unspool::cpu
