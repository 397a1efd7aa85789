#pragma once

// Everything that a kernel needs beyond plain C++. Kernels include this file and never its parts, so that the tests
// can put a host version in its place.

#include "gpu/ptx/async_copy.cuh"
#include "gpu/ptx/grid.cuh"
#include "gpu/ptx/load.cuh"
#include "gpu/ptx/numbers.cuh"
#include "gpu/ptx/tensor_core.cuh"
#include "gpu/ptx/warp.cuh"
