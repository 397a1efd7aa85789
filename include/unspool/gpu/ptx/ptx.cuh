#pragma once

// Everything that a kernel needs beyond plain C++. Kernels include this file and never its parts, so that the tests
// can put a host version in its place.

#include "unspool/gpu/ptx/async_copy.cuh"
#include "unspool/gpu/ptx/grid.cuh"
#include "unspool/gpu/ptx/load.cuh"
#include "unspool/gpu/ptx/numbers.cuh"
#include "unspool/gpu/ptx/tensor_core.cuh"
#include "unspool/gpu/ptx/warp.cuh"
