#pragma once

#include "unspool/gpu/runtime/launch.h"

#pragma GCC visibility push(hidden)

namespace unspool::gpu {

/// Whether the kernel supports programmatic dependent launch. This asks the kernel itself, since the user may have
/// compiled it for other architectures than the library.
template <class Params>
bool can_overlap(void (*kernel)(Params)) {
  cudaFuncAttributes attributes{};
  check(cudaFuncGetAttributes(&attributes, reinterpret_cast<const void*>(kernel)), "load a kernel");
  return attributes.ptxVersion >= 90;
}

}  // namespace unspool::gpu

#pragma GCC visibility pop
