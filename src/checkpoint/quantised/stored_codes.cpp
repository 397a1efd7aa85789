// Unpacks codes, which is most of the work of loading. Inner loops have fixed lengths so that they are vectorised.

#include <algorithm>
#include <array>
#include <cstring>

#include "checkpoint/quantised/stored_matrix.h"

namespace unspool {
namespace {

using RowReads = std::span<const quant::CodeSource::Read>;

constexpr std::int64_t kCodeRun = 64;

void split_nibbles(const std::uint8_t* __restrict from, std::uint8_t* __restrict to, std::int64_t count) {
  for (; count >= kCodeRun; count -= kCodeRun, from += kCodeRun / 2, to += kCodeRun) {
    for (int i = 0; i < kCodeRun / 2; ++i) {
      to[2 * i] = from[i] & 15;
      to[2 * i + 1] = from[i] >> 4;
    }
  }
  for (std::int64_t i = 0; i < count; ++i) to[i] = from[i / 2] >> (i % 2 * 4) & 15;
}

void flip_signs(const std::uint8_t* __restrict from, std::uint8_t* __restrict to, std::int64_t count) {
  for (; count >= kCodeRun; count -= kCodeRun, from += kCodeRun, to += kCodeRun) {
    for (int i = 0; i < kCodeRun; ++i) to[i] = from[i] ^ 0x80;
  }
  for (std::int64_t i = 0; i < count; ++i) to[i] = from[i] ^ 0x80;
}

void take_nibbles(const std::uint32_t* __restrict words, int shift, std::uint8_t* __restrict to, std::int64_t count) {
  for (; count >= kCodeRun; count -= kCodeRun, words += kCodeRun, to += kCodeRun) {
    for (int i = 0; i < kCodeRun; ++i) to[i] = words[i] >> shift & 15;
  }
  for (std::int64_t i = 0; i < count; ++i) to[i] = words[i] >> shift & 15;
}

void unpack_run(const StoredCodes& codes, const void* from, std::uint8_t* to, std::int64_t count) {
  if (codes.bits == 4) {
    split_nibbles(static_cast<const std::uint8_t*>(from), to, count);
  } else if (codes.packing == Packing::kSignedRows) {
    flip_signs(static_cast<const std::uint8_t*>(from), to, count);
  } else {
    std::memcpy(to, from, count);
  }
}

/// Reads rows of a matrix that is stored by columns. It transposes square tiles of words, so that neighbouring rows
/// share each cache line that is fetched.
class WordTransposer {
 public:
  explicit WordTransposer(const StoredCodes& codes)
      : codes_(codes),
        word_rows_(codes.packing == Packing::kAwq ? 32 / codes.bits : 1),
        word_columns_(32 / codes.bits / word_rows_),
        lines_(ceil_div(codes.columns, word_columns_)) {}

  void unpack(RowReads sorted) {
    while (!sorted.empty()) {
      const RowReads band = sorted.first(choose_words(sorted));
      for (std::int64_t top = 0; top < lines_; top += kSide) {
        fill_tile(top);
        empty_tile(top, band);
      }
      sorted = sorted.subspan(band.size());
    }
  }

 private:
  static constexpr std::int64_t kSide = kCodeRun;
  static constexpr std::int64_t kCacheLine = 64;
  /// Each line of words lies in another page, where no processor looks ahead by itself.
  static constexpr std::int64_t kLinesAhead = 8;

  std::int64_t offset_of(std::int64_t row) const { return row / word_rows_ * 4; }

  /// Takes the words of as many of the first rows as fill a tile, and says how many those are.
  std::size_t choose_words(RowReads sorted) {
    offsets_.clear();
    fetched_.clear();
    std::size_t count = 0;
    for (; count < sorted.size(); ++count) {
      const std::int64_t offset = offset_of(sorted[count].row);
      if (!offsets_.empty() && offsets_.back() == offset) continue;
      if (std::ssize(offsets_) == kSide) break;
      offsets_.push_back(offset);
      if (fetched_.empty() || offset >= fetched_.back() + kCacheLine) fetched_.push_back(offset);
    }
    if (fetched_.back() != offsets_.back()) fetched_.push_back(offsets_.back());
    return count;
  }

  void fill_tile(std::int64_t top) {
    const auto line = [&](std::int64_t index) { return codes_.data.bytes.data() + index * codes_.line_bytes; };
    const std::span<const std::int64_t> offsets = offsets_;
    for (std::int64_t y = 0; y < std::min(kSide, lines_ - top); ++y) {
      const std::byte* ahead = line(std::min(top + y + kLinesAhead, lines_ - 1));
      for (const std::int64_t offset : fetched_) __builtin_prefetch(ahead + offset);
      const std::byte* words = line(top + y);
      for (std::size_t x = 0; x < offsets.size(); ++x) std::memcpy(&tile_[x][y], words + offsets[x], 4);
    }
  }

  void empty_tile(std::int64_t top, RowReads band) const {
    const std::int64_t first = top * word_columns_;
    const std::int64_t count = std::min(kSide * word_columns_, codes_.columns - first);
    std::size_t x = 0;
    for (const auto& [row, to] : band) {
      if (codes_.packing == Packing::kAwq) {
        if (offsets_[x] != row / 8 * 4) ++x;
        take_nibbles(tile_[x].data(), shift_of_row(row, 4, Packing::kAwq), to.codes + first, count);
      } else {
        if (offsets_[x] != row * 4) ++x;
        unpack_run(codes_, tile_[x].data(), to.codes + first, count);
      }
    }
  }

  const StoredCodes& codes_;
  std::int64_t word_rows_;
  std::int64_t word_columns_;
  std::int64_t lines_;
  /// In a line, in bytes: of the tile's words, and of one in each of their cache lines.
  std::vector<std::int64_t> offsets_;
  std::vector<std::int64_t> fetched_;
  std::array<std::array<std::uint32_t, kSide>, kSide> tile_;
};

}  // namespace

void StoredCodes::unpack(RowReads rows) const {
  if (!is_by_columns()) {
    for (const auto& [row, to] : rows) unpack_run(*this, data.bytes.data() + row * line_bytes, to.codes, columns);
    return;
  }
  std::vector<quant::CodeSource::Read> sorted(rows.begin(), rows.end());
  std::ranges::sort(sorted, {}, &quant::CodeSource::Read::row);
  WordTransposer(*this).unpack(sorted);
}

void StoredCodes::drop_pages(std::int64_t first, std::int64_t count) const {
  data.file->drop_pages(is_by_columns() ? data.bytes : data.bytes.subspan(first * line_bytes, count * line_bytes));
}

}  // namespace unspool
