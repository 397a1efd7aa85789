#include "checkpoint/tensor_source.h"

#include <functional>
#include <numeric>

namespace unspool {

Weight::Layout TensorRequest::layout(DType type) const {
  if (shape.size() == 1) return {name, type, shape.front(), 1};
  return {name, type, std::reduce(shape.begin(), shape.end() - 1, std::int64_t{1}, std::multiplies()), shape.back()};
}

std::vector<Weight> TensorSource::get_stack(const TensorRequest& request) const {
  TensorRequest item = request;
  item.shape.erase(item.shape.begin());
  std::vector<Weight> items;
  for (std::int64_t i = 0; i < request.shape.front(); ++i) {
    item.name = request.name + "." + std::to_string(i);
    items.push_back(get(item));
  }
  return items;
}

}  // namespace unspool
