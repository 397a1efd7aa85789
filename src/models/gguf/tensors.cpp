#include "models/gguf/tensors.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "base/fail.h"
#include "base/printable.h"
#include "checkpoint/gguf/gguf_types.h"
#include "models/gguf/column_runs.h"
#include "models/module.h"

namespace unspool::gguf {
namespace {

using Sizes = std::vector<std::int64_t>;

/// GGUF drops dimensions of 1 as it likes.
Sizes without_ones(Sizes shape) {
  std::erase(shape, 1);
  return shape;
}

/// The same module's tensor with another ending.
std::string with_ending(const std::string& name, std::string_view ending) {
  return name.substr(0, name.rfind('.')) + std::string(ending);
}

/// The order that turns runs of rows from a grid of [height, width] runs into one of [width, height].
Sizes swapped_runs(std::int64_t height, std::int64_t width, std::int64_t run) {
  Sizes order(height * width * run);
  for (std::int64_t i = 0; i < std::ssize(order); ++i) {
    order[i] = (i / run % height * width + i / run / height) * run + i % run;
  }
  return order;
}

Weight with_halves_apart(const Weight& weight, int head_size) {
  const Sizes head = swapped_runs(head_size / 2, 2, 1);
  Sizes order(weight.rows());
  for (std::int64_t i = 0; i < weight.rows(); ++i) order[i] = i - i % head_size + head[i % head_size];
  return weight.gather_rows(order);
}

/// The rows from `first` on are those of the value heads.
Weight with_heads_by_key(const Weight& weight, const Conversion& conversion, std::int64_t first) {
  Sizes order(first);
  std::iota(order.begin(), order.end(), 0);
  const std::int64_t run = (weight.rows() - first) / conversion.value_heads;
  for (const std::int64_t row :
       swapped_runs(conversion.value_heads / conversion.key_heads, conversion.key_heads, run)) {
    order.push_back(first + row);
  }
  return weight.gather_rows(order);
}

}  // namespace

const GgufTensor* Tensors::find(const std::string& name) const {
  const auto found = file_.tensors().find(name);
  return found == file_.tensors().end() || name.empty() ? nullptr : &found->second;
}

bool Tensors::contains(const std::string& name) const {
  const std::optional<Place> place = place_of(name, conversion_);
  return place && (find(place->name) != nullptr || find(place->fused) != nullptr);
}

Tensors::Opened& Tensors::open(const std::string& name, const GgufTensor& tensor) const {
  if (const auto found = opened_.find(name); found != opened_.end()) return found->second;
  std::vector<float> scales{1};
  const std::string scale_name = with_ending(name, ".scale");
  if (const GgufTensor* scale = find(scale_name); scale != nullptr && tensor.type->takes_scales()) {
    const Sizes shape = without_ones(scale->shape);
    if (!shape.empty() && (tensor.shape.size() < 3 || shape != Sizes{tensor.shape.front()})) {
      refuse("{}: tensor {} must have one value, or one for each expert", file_.origin(), scale_name);
    }
    const Weight values = gguf_weight(scale_name, *scale);
    scales = values.to_floats();
    opened_.insert({scale_name, {values, std::ssize(scales)}});
  }
  return opened_.insert({name, {gguf_weight(name, tensor, std::move(scales))}}).first->second;
}

Weight Tensors::cut(const TensorRequest& request, const Place& place) const {
  const bool is_fused = find(place.name) == nullptr;
  const std::string& name = is_fused ? place.fused : place.name;
  const GgufTensor* tensor = find(name);
  if (tensor == nullptr) refuse("{}: tensor {} is missing", file_.origin(), place.name);

  const Weight::Layout layout = request.layout(DType::kF32);
  // The parts of a fused tensor follow each other in the first dimension, and check_all_used() adds them up.
  Sizes expected = request.shape;
  if (place.expert) expected.insert(expected.begin(), conversion_.experts);
  const std::int64_t from_end = (is_fused && place.part == Part::kBeforeLast ? 2 : 1) * layout.rows;
  std::int64_t held = layout.rows;
  if (is_fused) {
    const std::size_t axis = place.expert ? 1 : 0;
    held = expected[axis] = std::max(axis < tensor->shape.size() ? tensor->shape[axis] : 0, from_end);
  }
  if (without_ones(tensor->shape) != without_ones(expected) || tensor->shape.back() != expected.back()) {
    refuse("{}: tensor {} has shape [{}], but the file's keys call for [{}]", file_.origin(), name,
           fmt::join(tensor->shape, ", "), fmt::join(expected, ", "));
  }
  const std::int64_t first = place.part == Part::kFirst ? 0 : held - from_end;

  Opened& opened = open(name, *tensor);
  const std::int64_t expert = place.expert.value_or(0);
  opened.values_used += layout.rows * layout.columns;
  if (request.shape.size() > 1) return opened.weight.slice_rows(expert * held + first, layout.rows);
  const std::vector<float> values = opened.weight.slice_rows(expert, 1).to_floats();
  return Weight::from_values({name, DType::kF32, layout.rows, 1}, std::span(values).subspan(first, layout.rows));
}

std::optional<float> Tensors::filler_of(const Place& place) const {
  const bool is_missing = find(place.name) == nullptr && find(place.fused) == nullptr;
  if (place.change == Change::kOptionalGain) {
    // Experts in NVFP4 or FP8 take their scales themselves.
    const GgufTensor* scaled = place.name.ends_with(".scale") ? find(with_ending(place.name, ".weight")) : nullptr;
    return is_missing || (scaled != nullptr && scaled->type->takes_scales()) ? std::optional(1.0F) : std::nullopt;
  }
  // One setting announces the biases of all four of an attention's projections, of which a model may have only some.
  const bool is_optional = place.name.ends_with(".bias") && place.name.find(".attn_") != std::string::npos &&
                           place.name.find("norm") == std::string::npos;
  return is_missing && is_optional ? std::optional(0.0F) : std::nullopt;
}

Weight Tensors::restore(const Weight& weight, Change change) const {
  const Conversion& c = conversion_;
  switch (change) {
    case Change::kQueryOrKey:
      return c.interleaved_head_size > 0 ? with_halves_apart(weight, c.interleaved_head_size) : weight;
    case Change::kFusedQkv:
      if (c.regrouped_heads == 0) return weight;
      return weight.gather_rows(swapped_runs(3, c.regrouped_heads, weight.rows() / 3 / c.regrouped_heads));
    case Change::kNorm: return c.has_offset_norms ? map_values(weight, [](float gain) { return gain - 1; }) : weight;
    case Change::kValueRows: return c.key_heads > 0 ? with_heads_by_key(weight, c, 0) : weight;
    case Change::kChannelRows: return c.key_heads > 0 ? with_heads_by_key(weight, c, c.key_channels) : weight;
    case Change::kValueColumns:
      if (c.key_heads == 0) return weight;
      return gather_column_runs(weight, swapped_runs(c.value_heads / c.key_heads, c.key_heads, 1));
    case Change::kDecay:
      return map_values(restore(weight, Change::kValueRows), [](float rate) { return std::log(-rate); });
    case Change::kNone:
    case Change::kOptionalGain: break;
  }
  return weight;
}

Weight Tensors::get(const TensorRequest& request) const {
  const std::optional<Place> place = place_of(request.name, conversion_);
  if (!place) refuse("{}: the model needs a tensor {}, which GGUF has no name for", file_.origin(), request.name);
  if (const std::optional<float> filler = filler_of(*place)) {
    const std::int64_t size = request.shape.front();
    return Weight::from_values({place->name, DType::kF32, size, 1}, std::vector(size, *filler));
  }
  return restore(cut(request, *place), place->change);
}

std::vector<Weight> Tensors::get_stack(const TensorRequest& request) const {
  // Experts are asked for one by one, so a family comes here for them only if the first is missing.
  if (!place_of(request.name, conversion_)) {
    refuse("{}: the experts of {} are missing", file_.origin(), with_ending(request.name, ""));
  }
  const Weight whole = get(request);
  const std::int64_t rows = whole.rows() / request.shape.front();
  std::vector<Weight> items;
  items.reserve(request.shape.front());
  for (std::int64_t first = 0; first < whole.rows(); first += rows) items.push_back(whole.slice_rows(first, rows));
  return items;
}

Weight Tensors::get_transposed(const TensorRequest& request) const {
  return get({request.name, {request.shape.back(), request.shape.front()}});
}

void Tensors::check_all_used() const {
  for (const auto& entry : file_.tensors()) {
    const std::string_view name = entry.first;
    const auto opened = opened_.find(name);
    if (opened != opened_.end() && opened->second.values_used == opened->second.values()) continue;
    const auto covers = [&](const std::string& start) { return name.starts_with(start); };
    // These are for quantising activations, keys and values, which stay in 16 bits here.
    const bool is_calibration =
        name.ends_with(".input_scale") || name.ends_with(".k_scale") || name.ends_with(".v_scale");
    if (is_calibration || std::ranges::any_of(conversion_.unneeded, covers)) continue;
    if (opened == opened_.end()) {
      refuse("{}: tensor {} has no use in the model that the file's keys describe", file_.origin(), printable(name));
    }
    refuse("{}: tensor {} has {} values, but the file's keys call for {}", file_.origin(), name,
           opened->second.values(), opened->second.values_used);
  }
}

}  // namespace unspool::gguf
