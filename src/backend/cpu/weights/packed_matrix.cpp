#include "backend/cpu/weights/packed_matrix.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <vector>

#include "backend/cpu/weights/quantised_panels.h"
#include "base/fail.h"

namespace unspool::cpu {
namespace {

/// How much is read before the source's pages are dropped.
constexpr std::size_t kSlabBytes = std::size_t{32} << 20;

/// Where an output lies in each row of its panel. In bf16 a lane's two columns share 32 bits, so that a shift and a
/// mask widen them.
int slot_of(const PackedMatrix& matrix, int output) {
  const int column = matrix.column_of(output) % matrix.panel_width;
  const int lanes = matrix.panel_width / 2;
  return matrix.type == DType::kBF16 ? column % lanes * 2 + column / lanes : column;
}

void read_rows_checked(const Weight& weight, int first, int count, DType type, void* to) {
  weight.read_rows(first, count, type, to);
  if (type != DType::kF16 || weight.type() == DType::kF16) return;
  const std::span narrowed(static_cast<const std::uint16_t*>(to), count * weight.columns());
  const auto infinite = [](std::uint16_t bits) { return (bits & 0x7fff) == 0x7c00; };
  if (std::ranges::none_of(narrowed, infinite)) return;
  std::vector<float> values(narrowed.size());
  weight.read_rows(first, count, DType::kF32, values.data());
  for (std::size_t i = 0; i < values.size(); ++i) {
    if (infinite(narrowed[i]) && std::isfinite(values[i])) {
      refuse_param("dtype", "{} holds {}, which is too large for f16: use bf16 or f32", weight.name(), values[i]);
    }
  }
}

template <class Bits>
void pack_panels(const PackedMatrix& matrix, const Weight& weight, int begin, int end) {
  const std::size_t depth = matrix.depth;
  std::vector<Bits> rows;
  std::vector<int> slots;
  for (int panel = begin; panel < end; ++panel) {
    const int first = panel * matrix.panel_width;
    const int count = std::min(matrix.panel_width, matrix.outputs - first);
    rows.resize(count * depth);
    read_rows_checked(weight, first, count, matrix.type, rows.data());
    slots.clear();
    for (int row = 0; row < count; ++row) slots.push_back(slot_of(matrix, row));
    auto* to = reinterpret_cast<Bits*>(matrix.panel(panel));
    for (std::size_t k = 0; k < depth; ++k, to += matrix.panel_width) {
      for (int row = 0; row < count; ++row) to[slots[row]] = rows[row * depth + k];
    }
  }
}

}  // namespace

int PackedMatrix::column_of(int output) const {
  const int within = output % panel_width;
  return gated ? output - within + within % 2 * (panel_width / 2) + within / 2 : output;
}

void PackedMatrix::pack(const Weight& weight, ThreadPool& pool, const WeightQuantiser& quantiser) const {
  const auto pack_some = [&](int begin, int end) {
    if (codes != nullptr) return pack_quantised_panels(*this, *codes, weight, quantiser, begin, end);
    (type == DType::kF32 ? pack_panels<float> : pack_panels<std::uint16_t>)(*this, weight, begin, end);
  };
  const auto slab = static_cast<int>(ceil_div(kSlabBytes, size_of(weight.type()) * depth * panel_width));
  for (int first = 0; first < panels(); first += slab) {
    pool.run(std::min(slab, panels() - first), 1,
             [&](Share share) { pack_some(first + share.begin, first + share.end); });
    weight.drop_pages();
  }
}

void PackedMatrix::add_row(int output, float* sums) const {
  if (codes != nullptr) return add_quantised_row(*this, *codes, output, sums);
  const std::byte* from = panel(output / panel_width);
  for (int k = 0, at = slot_of(*this, output); k < depth; ++k, at += panel_width) {
    if (type == DType::kF32) {
      sums[k] += reinterpret_cast<const float*>(from)[at];
    } else {
      const std::uint16_t half = reinterpret_cast<const std::uint16_t*>(from)[at];
      sums[k] += type == DType::kF16 ? f16_to_float(half) : bf16_to_float(half);
    }
  }
}

}  // namespace unspool::cpu
