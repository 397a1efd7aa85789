#include "backend/cpu/weights/weight_store.h"

#include <algorithm>

namespace unspool::cpu {
namespace {

bool is_pooled_encoder(const Plan& plan) {
  return std::ranges::none_of(plan.values, [](const ValueShape& value) { return value.rows == Rows::kTokens; });
}

}  // namespace

const PackedMatrix& WeightStore::matrix(const Weight& weight, bool gated) {
  const PackedMatrix*& listed = listed_[{weight.identity(), gated}];
  if (listed != nullptr) return *listed;
  const auto depth = static_cast<int>(weight.columns());
  const auto format = kept_format(*plan_, weight, quantisation_);
  CodeLayout* layout = format ? &layouts_.emplace_back(*format, depth) : nullptr;
  if (layout != nullptr && layout->format.id == quant::FormatId::kInt8)
    layout->has_short_sums = is_pooled_encoder(*plan_);
  matrices_.push_back({.type = type_.value_or(weight.type()),
                       .outputs = static_cast<int>(weight.rows()),
                       .depth = depth,
                       .panel_width = kernels_.panel_width,
                       .gated = gated,
                       .codes = layout});
  unpacked_.push_back({weight, matrix_bytes_, &matrices_.back()});
  matrix_bytes_ += round_up(matrices_.back().bytes(), kCacheLineBytes);
  listed = &matrices_.back();
  return *listed;
}

const float* WeightStore::vector(const std::optional<Weight>& weight, const PackedMatrix* bias_of) {
  if (!weight) return nullptr;
  const auto count = static_cast<int>(weight->rows());
  const std::vector<float> stored = weight->to_floats();
  weight->drop_pages();
  std::vector<float>& values = vectors_.emplace_back(round_up(count, kRowPadding));
  for (int i = 0; i < count; ++i) values[bias_of == nullptr ? i : bias_of->column_of(i)] = stored[i];
  vector_bytes_ += values.size() * sizeof(float);
  return values.data();
}

std::size_t WeightStore::bytes_with(Quantisation quantisation) const {
  std::size_t total = vector_bytes_;
  for (const Entry& entry : unpacked_) {
    PackedMatrix matrix = *entry.matrix;
    std::optional<CodeLayout> layout;
    const auto format = kept_format(*plan_, entry.source, quantisation);
    matrix.codes = format ? &layout.emplace(*format, matrix.depth) : nullptr;
    total += round_up(matrix.bytes(), kCacheLineBytes);
  }
  return total;
}

std::size_t WeightStore::parameters() const {
  std::size_t count = 0;
  for (const Entry& entry : unpacked_) count += entry.source.rows() * entry.source.columns();
  return count;
}

int WeightStore::depth() const { return std::ranges::max_element(matrices_, {}, &PackedMatrix::depth)->depth; }

bool WeightStore::has_integer_products() const {
  return std::ranges::any_of(matrices_, [](const PackedMatrix& matrix) { return matrix.integer_layout() != nullptr; });
}

std::span<std::byte> WeightStore::pack(ThreadPool& pool) {
  const Region& memory = memory_.emplace(matrix_bytes_, "weights");
  for (const Entry& entry : unpacked_) {
    entry.matrix->data = memory.data() + entry.offset;
    const bool is_rounded = entry.matrix->codes != nullptr && !entry.source.format();
    const auto importance = is_rounded ? column_importance(*plan_, entry.source) : std::nullopt;
    const std::vector<float> by_column = importance ? importance->to_floats() : std::vector<float>();
    entry.matrix->pack(entry.source, pool, {kernels_.quantise_weights, importance ? by_column.data() : nullptr});
  }
  unpacked_.clear();
  listed_.clear();
  return {memory.data(), matrix_bytes_};
}

}  // namespace unspool::cpu
