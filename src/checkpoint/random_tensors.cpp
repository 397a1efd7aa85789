#include "checkpoint/random_tensors.h"

#include <cmath>
#include <functional>

namespace unspool {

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
  if (request.is_mxfp4) return Weight::random(request.layout(DType::kBF16), fill, {quant::FormatId::kMxfp4});
  return Weight::random(request.layout(type_), fill);
}

}  // namespace unspool
