#include "checkpoint/quantised/stored_matrix.h"

#include <algorithm>
#include <cstring>

namespace unspool {
namespace {

template <class Bits>
void read_spaced(const std::byte* from, std::int64_t stride, std::span<std::uint32_t> numbers) {
  for (std::size_t i = 0; i < numbers.size(); ++i) {
    Bits bits = 0;
    std::memcpy(&bits, from + i * stride * sizeof bits, sizeof bits);
    numbers[i] = bits;
  }
}

}  // namespace

std::int64_t StoredGrid::block_of(std::int64_t row) const {
  return row / part_rows * ceil_div(part_rows, block_rows) + row % part_rows / block_rows;
}

void StoredGrid::read(std::int64_t row, std::span<std::uint32_t> numbers) const {
  const std::byte* first = data.bytes.data() + block_of(row) * (is_by_columns ? 1 : groups) * (field.bits / 8);
  const std::int64_t stride = is_by_columns ? ceil_div(part_rows, block_rows) : 1;
  if (field.bits == 8) read_spaced<std::uint8_t>(first, stride, numbers);
  if (field.bits == 16) read_spaced<std::uint16_t>(first, stride, numbers);
  if (field.bits == 32) read_spaced<std::uint32_t>(first, stride, numbers);
}

void StoredGrid::drop_pages(std::int64_t first, std::int64_t count) const {
  const std::int64_t line = groups * (field.bits / 8);
  const std::int64_t blocks = block_of(first + count - 1) + 1 - block_of(first);
  data.file->drop_pages(is_by_columns ? data.bytes : data.bytes.subspan(block_of(first) * line, blocks * line));
}

void StoredMatrix::read_zero_points(std::int64_t row, std::span<std::uint32_t> zeros) const {
  const std::uint32_t middle = 1U << (scheme.bits - 1);
  if (!zero_points) {
    std::ranges::fill(zeros, middle);
    return;
  }
  zero_points->read(row, zeros);
  if (zero_points->field.bits == 8) {
    for (std::uint32_t& zero : zeros) zero = (zero + middle) & 0xff;
    return;
  }
  const int shift = shift_of_row(row % zero_points->part_rows, scheme.bits, codes.packing);
  for (std::uint32_t& zero : zeros) zero = (zero >> shift & (2 * middle - 1)) + zero_point_addend;
}

float StoredMatrix::global_scale(std::int64_t row) const {
  if (!global_scales) return 1;
  std::uint32_t bits = 0;
  global_scales->read(row, {&bits, 1});
  const float scale = quant::number_of(global_scales->field, bits);
  return global_scale_divides ? 1 / scale : scale;
}

void StoredMatrix::drop_pages(std::int64_t first, std::int64_t count) const {
  codes.drop_pages(first, count);
  scales.drop_pages(first, count);
  if (zero_points) zero_points->drop_pages(first, count);
}

}  // namespace unspool
