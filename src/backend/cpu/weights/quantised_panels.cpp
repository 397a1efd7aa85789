#include "backend/cpu/weights/quantised_panels.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <cstring>
#include <span>
#include <type_traits>
#include <utility>
#include <vector>

#include "backend/quant/quantiser.h"

namespace unspool::cpu {
namespace {

/// Where an output lies in its panel.
struct Seat {
  std::ptrdiff_t lanes;
  int half;
  int lane;
};

Seat seat_at(const PackedMatrix& matrix, int column) {
  const int lanes = matrix.panel_width / 2;
  return {lanes, column / lanes, column % lanes};
}

std::uint32_t* chunk_at(const PackedMatrix& matrix, const CodeLayout& layout, int panel, std::ptrdiff_t index) {
  return reinterpret_cast<std::uint32_t*>(matrix.panel(panel)) + index * layout.whole.vectors * matrix.panel_width / 2;
}

/// The words of one output's blocks or groups in a chunk. Words can straddle two vectors, and codes follow the last.
class LevelWords {
 public:
  LevelWords(std::uint32_t* vectors, const Seat& seat, const quant::Level& level)
      : lane_(vectors + seat.lane), lanes_(seat.lanes), half_(seat.half), bits_(level.bits()) {}

  /// The vectors must have been zero.
  void write(std::span<const std::uint32_t> words) const {
    for (unsigned i = 0; i < words.size(); ++i) {
      const unsigned at = (2 * i + half_) * bits_;
      const std::uint64_t placed = (words[i] & mask()) << at % 32;
      lane_[at / 32 * lanes_] |= static_cast<std::uint32_t>(placed);
      if (at % 32 + bits_ > 32) lane_[(at / 32 + 1) * lanes_] |= static_cast<std::uint32_t>(placed >> 32);
    }
  }

  void read(std::span<std::uint32_t> words) const {
    for (unsigned i = 0; i < words.size(); ++i) {
      const unsigned at = (2 * i + half_) * bits_;
      const std::uint64_t both = lane_[at / 32 * lanes_] | std::uint64_t{lane_[(at / 32 + 1) * lanes_]} << 32;
      words[i] = static_cast<std::uint32_t>(both >> at % 32 & mask());
    }
  }

 private:
  std::uint64_t mask() const { return (std::uint64_t{1} << bits_) - 1; }

  std::uint32_t* lane_;
  std::ptrdiff_t lanes_;
  unsigned half_;
  unsigned bits_;
};

/// Calls visit(stored words, the row's words) for each level of one output in one chunk.
template <class Visit>
void for_each_level(const CodeLayout& layout, int index, std::uint32_t* vectors, const Seat& seat,
                    const quant::CodeRow& row, const Visit& visit) {
  const quant::Format format = layout.format.description();
  const Chunk& chunk = layout.chunk(index);
  const int first = index * layout.whole.depth;
  if (chunk.blocks > 0) {
    visit(LevelWords(vectors, seat, format.block), std::span(row.blocks + (first >> layout.block_shift), chunk.blocks));
  }
  if (chunk.groups > 0) {
    visit(LevelWords(vectors + chunk.groups_at * seat.lanes, seat, format.group),
          std::span(row.groups + first / format.group_columns, ceil_div(chunk.depth, format.group_columns)));
  }
}

/// Calls visit(operand, vector, shift, mask of the codes) for each piece of a run, with constants that fold.
template <int kBits, class Visit, std::size_t... kAll>
void for_each_piece(const Visit& visit, std::index_sequence<kAll...> /*pieces*/) {
  const auto one = [&]<int kOperand, CodePiece kPiece>() {
    if constexpr (kPiece.bits > 0) {
      constexpr std::uint32_t kMask = (((1U << kPiece.bits) - 1) << kPiece.code_at) * 0x01010101;
      visit(kOperand, kPiece.vector, kPiece.stored_at - kPiece.code_at, kMask);
    }
  };
  (one.template operator()<kAll / 3, pieces_of(kBits, kAll / 3)[kAll % 3]>(), ...);
}

/// Moves a chunk's codes between rows of bytes and the lane that two outputs share.
template <int kBits>
struct Runs {
  using Operands = std::array<std::array<std::uint32_t, kRunSteps>, 2>;
  using Pieces = std::make_index_sequence<3 * kRunOperands>;

  [[gnu::flatten]] static void write(const std::uint8_t* first, const std::uint8_t* second, int depth,
                                     std::uint32_t* lane, std::ptrdiff_t lanes) {
    for (int k = 0; k < depth; k += kRunDepth, lane += kBits * lanes) {
      Operands operands;
      std::memcpy(operands[0].data(), first + k, kRunDepth);
      std::memcpy(operands[1].data(), second + k, kRunDepth);
      std::array<std::uint32_t, kBits> words{};
      for_each_piece<kBits>(
          [&](int operand, int vector, int shift, std::uint32_t mask) {
            words[vector] |= (operands[operand % 2][operand / 2] & mask) << shift;
          },
          Pieces());
#pragma GCC unroll 8
      for (int vector = 0; vector < kBits; ++vector) lane[vector * lanes] = words[vector];
    }
  }

  static void read(const std::uint32_t* lane, const Seat& seat, int depth, std::uint8_t* codes) {
    for (int k = 0; k < depth; k += kRunDepth, lane += kBits * seat.lanes) {
      Operands operands{};
      for_each_piece<kBits>(
          [&](int operand, int vector, int shift, std::uint32_t mask) {
            operands[operand % 2][operand / 2] |= lane[vector * seat.lanes] >> shift & mask;
          },
          Pieces());
      std::memcpy(codes + k, operands[seat.half].data(), kRunDepth);
    }
  }
};

template <class Use>
void with_runs(int bits, const Use& use) {
  switch (bits) {
    case 2: return use(Runs<2>());
    case 3: return use(Runs<3>());
    case 4: return use(Runs<4>());
    case 5: return use(Runs<5>());
    case 6: return use(Runs<6>());
    default: return use(Runs<8>());
  }
}

/// Rows in a quant::CodeRowLayout. A row's last run may pass its end, where the codes meet only inputs of zero.
class CodeRows {
 public:
  CodeRows(const CodeLayout& layout, int depth, int rows)
      : layout_(layout.format, depth), words_((rows * layout_.bytes + kRunDepth) / sizeof(std::uint32_t)) {}

  void* data() { return words_.data(); }
  quant::CodeRow row(int index) { return layout_.row(data(), index); }
  void clear() { std::ranges::fill(words_, 0); }

 private:
  quant::CodeRowLayout layout_;
  std::vector<std::uint32_t> words_;
};

/// Rounds to one of our own formats, whose groups store a bf16.
void quantise_row(std::span<const float> values, int bits, const WeightQuantiser& quantiser, const quant::CodeRow& to) {
  const std::size_t size = group_size(bits);
  for (std::size_t first = 0, group = 0; first < values.size(); first += size, ++group) {
    const auto quantise = [&](const float* from, std::uint8_t* codes) {
      const float* importance = quantiser.importance == nullptr ? nullptr : quantiser.importance + first;
      to.groups[group] = std::bit_cast<std::uint32_t>(quantiser.quantise_group(from, bits, importance, codes)) >> 16;
    };
    if (first + size <= values.size()) {
      quantise(&values[first], to.codes + first);
      continue;
    }
    std::array<float, group_size(8)> padded{};
    std::array<std::uint8_t, group_size(8)> codes{};
    std::ranges::copy(values.subspan(first), padded.begin());
    quantise(padded.data(), codes.data());
    std::copy_n(codes.begin(), values.size() - first, to.codes + first);
  }
}

void round_row_to_fp8(std::span<const float> values, const quant::CodeRow& to) {
  const float scale = fp8_scale_of_row(values.data(), values.size());
  to.blocks[0] = std::bit_cast<std::uint32_t>(scale);
  std::ranges::transform(values, to.codes, [scale](float value) { return fp8_code(value, scale); });
}

/// `rows` has one for each column of the panel, which must have been zero.
void pack_panel(const PackedMatrix& matrix, const CodeLayout& layout, int panel, std::span<const quant::CodeRow> rows) {
  const int width = matrix.panel_width;
  for (int index = 0; index < layout.chunks; ++index) {
    const Chunk& chunk = layout.chunk(index);
    std::uint32_t* vectors = chunk_at(matrix, layout, panel, index);
    const int first = index * layout.whole.depth;
    for (int column = 0; column < width; ++column) {
      const Seat seat = seat_at(matrix, column);
      for_each_level(layout, index, vectors, seat, rows[column],
                     [](const LevelWords& stored, std::span<std::uint32_t> words) { stored.write(words); });
      std::uint32_t* codes = vectors + chunk.codes_at * seat.lanes;
      const std::uint8_t* from = rows[column].codes + first;
      if (layout.is_float) {
        std::uint8_t* to = reinterpret_cast<std::uint8_t*>(codes) + column;
        for (std::ptrdiff_t k = 0, depth = chunk.depth; k < depth; ++k) to[k * width] = from[k];
      } else if (seat.half == 0) {
        with_runs(layout.bits, [&](auto runs) {
          runs.write(from, rows[column + seat.lanes].codes + first, chunk.depth, codes + seat.lane, seat.lanes);
        });
      }
    }
  }
}

}  // namespace

void pack_quantised_panels(const PackedMatrix& matrix, const CodeLayout& layout, const Weight& weight,
                           const WeightQuantiser& quantiser, int begin, int end) {
  const int width = matrix.panel_width;
  const bool is_stored = weight.format().has_value();
  CodeRows rows(layout, matrix.depth, width);
  std::vector<quant::CodeRow> by_column(width);
  for (int row = 0; row < width; ++row) by_column[matrix.column_of(row)] = rows.row(row);
  const std::size_t depth = matrix.depth;
  std::vector<float> values(is_stored ? 0 : depth * width);
  for (int panel = begin; panel < end; ++panel) {
    const int count = std::min(width, matrix.outputs - panel * width);
    if (count < width) rows.clear();
    if (is_stored) {
      weight.read_codes(std::int64_t{panel} * width, count, rows.data());
    } else {
      weight.read_rows(std::int64_t{panel} * width, count, DType::kF32, values.data());
      for (int row = 0; row < count; ++row) {
        const std::span<const float> own(&values[row * depth], depth);
        layout.is_float ? round_row_to_fp8(own, rows.row(row))
                        : quantise_row(own, layout.bits, quantiser, rows.row(row));
      }
    }
    pack_panel(matrix, layout, panel, by_column);
  }
}

void add_quantised_row(const PackedMatrix& matrix, const CodeLayout& layout, int output, float* sums) {
  const int width = matrix.panel_width;
  const int column = matrix.column_of(output) % width;
  const Seat seat = seat_at(matrix, column);
  CodeRows rows(layout, matrix.depth, 1);
  const quant::CodeRow row = rows.row(0);
  for (int index = 0; index < layout.chunks; ++index) {
    const Chunk& chunk = layout.chunk(index);
    std::uint32_t* vectors = chunk_at(matrix, layout, output / width, index);
    for_each_level(layout, index, vectors, seat, row,
                   [](const LevelWords& stored, std::span<std::uint32_t> words) { stored.read(words); });
    const std::uint32_t* codes = vectors + chunk.codes_at * seat.lanes;
    std::uint8_t* to = row.codes + std::ptrdiff_t{index} * layout.whole.depth;
    if (layout.is_float) {
      const std::uint8_t* from = reinterpret_cast<const std::uint8_t*>(codes) + column;
      for (std::ptrdiff_t k = 0; k < chunk.depth; ++k) to[k] = from[k * width];
    } else {
      with_runs(layout.bits, [&](auto runs) { runs.read(codes + seat.lane, seat, chunk.depth, to); });
    }
  }
  std::vector<float> values(matrix.depth);
  quant::dequantise(layout.format, row, values);
  for (int k = 0; k < matrix.depth; ++k) sums[k] += values[k];
}

}  // namespace unspool::cpu
