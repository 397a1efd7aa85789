#include "bindings.h"

// NOLINTNEXTLINE(performance-unnecessary-value-param)
NB_MODULE(_gpu, module) {
  using namespace unspool::python;
  bind_tensor(module);
  bind_sort(module);
  bind_scan(module);
  bind_sample(module);
  bind_matmul(module);
  bind_embedding_bag(module);
}
