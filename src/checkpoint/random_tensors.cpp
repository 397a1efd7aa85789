#include "checkpoint/random_tensors.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>
#include <random>

namespace unspool {
namespace {

/// Quantisers leave these in floats, whether or not the config lists them.
bool is_router(std::string_view name) {
  return name.ends_with(".gate.weight") || name.ends_with(".shared_expert_gate.weight") ||
         name.find(".router.") != std::string_view::npos;
}

/// The same for all matrices of one width, since those that share an input share their order.
std::vector<std::int32_t> shuffled_columns(std::int64_t columns) {
  std::vector<std::int32_t> order(columns);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::shuffle(order, std::mt19937_64(columns));
  return order;
}

}  // namespace

bool RandomTensors::is_packed(const std::string& name) const {
  return (is_stored_by_columns(method_) || method_ == QuantMethod::kMxfp4) && schemes_.of(name).has_value();
}

Weight RandomTensors::get(const TensorRequest& request) const {
  using Use = TensorRequest::Use;
  RandomFill fill{.seed = std::hash<std::string>{}(request.name)};
  if (request.use == Use::kGain || request.use == Use::kBias) {
    fill.centre = request.use == Use::kGain ? 1 : 0;
    fill.spread = 0.1F;
  } else {
    // The variance is then 1 / inputs.
    fill.spread = std::sqrt(3 / static_cast<float>(request.inputs()));
  }
  fill.centre *= request.scale;
  fill.spread *= request.scale;
  if (request.use == Use::kMatrix && request.shape.size() == 2 && !is_router(request.name)) {
    if (const std::optional<Scheme> scheme = schemes_.of(request.name)) return quantised(request, *scheme, fill);
  }
  return Weight::random(request.layout(type_), fill);
}

Weight RandomTensors::quantised(const TensorRequest& request, const Scheme& scheme, const RandomFill& fill) const {
  const Weight::Layout layout = request.layout(quantised_type_);
  const DType scale_type = is_stored_by_columns(method_) ? DType::kF16 : quantised_type_;
  const std::optional<quant::WeightFormat> format = scheme.format(layout.columns, float_field(scale_type));
  if (!format) return Weight::random(layout, fill, scheme.code_format()).widened();
  Weight weight = Weight::random(layout, fill, *format);
  if (!scheme.is_reordered || scheme.groups(layout.columns) == 1) return weight;
  return weight.reordered(shuffled_columns(layout.columns));
}

}  // namespace unspool
