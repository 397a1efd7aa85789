#pragma once

// What every binding shares. The Python half has checked the arrays, and passes their addresses and type names.

#include <nanobind/nanobind.h>

#include <cstdint>
#include <functional>

#include "unspool/gpu/call.h"

namespace unspool::python {

namespace nb = nanobind;

using Address = std::uintptr_t;

template <class T = void>
T* at(Address address) {
  return reinterpret_cast<T*>(address);
}

/// Runs `primitives` on the GPU and the stream of `call`, an unspool.gpu._call.Call, with its scratch and without the
/// GIL. They are called twice, first to measure the scratch. unspool._engine translates the errors.
void run(nb::handle call, const std::function<void(gpu::On)>& primitives);

}  // namespace unspool::python
