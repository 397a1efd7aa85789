#include "backend/cpu/weights/weight_store.h"

#include <algorithm>

namespace unspool::cpu {
namespace {

int own_bits(const Plan& plan, const Weight& weight, std::optional<Quantisation> quantisation) {
  const auto format = kept_format(plan, weight, quantisation);
  return format && !weight.format() ? format->description().code.bits : 0;
}

}  // namespace

const PackedMatrix& WeightStore::matrix(const Weight& weight, bool gated) {
  const PackedMatrix*& listed = listed_[{weight.identity(), gated}];
  if (listed != nullptr) return *listed;
  matrices_.push_back({.type = weight.format() ? DType::kF32 : type_.value_or(weight.type()),
                       .outputs = static_cast<int>(weight.rows()),
                       .depth = static_cast<int>(weight.columns()),
                       .panel_width = kernels_.panel_width,
                       .gated = gated,
                       .bits = own_bits(*plan_, weight, quantisation_)});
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
    matrix.bits = own_bits(*plan_, entry.source, quantisation);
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

void WeightStore::pack(ThreadPool& pool) {
  const Region& memory = memory_.emplace(matrix_bytes_, "weights");
  for (const Entry& entry : unpacked_) {
    entry.matrix->data = memory.data() + entry.offset;
    const auto importance = entry.matrix->bits == 0 ? std::nullopt : column_importance(*plan_, entry.source);
    const std::vector<float> by_column = importance ? importance->to_floats() : std::vector<float>();
    entry.matrix->pack(entry.source, pool, {kernels_.quantise_weights, importance ? by_column.data() : nullptr});
  }
  unpacked_.clear();
  listed_.clear();
}

}  // namespace unspool::cpu
