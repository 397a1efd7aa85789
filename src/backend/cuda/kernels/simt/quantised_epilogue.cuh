#pragma once

#include "backend/cuda/kernels/epilogue.cuh"

namespace unspool::cuda::simt {

/// A quantised product needs the KV cache's format only to store keys and values, so one kernel serves all three
/// formats.
struct QuantisedParams : LinearParams {
  Format cache_format;
};

/// Calls `function` with the Epilogue for four columns. Each 16-bit format adds only the code that writes the KV cache.
template <class Function>
__device__ __forceinline__ void with_epilogue(const QuantisedParams& p, int column, Function function) {
  if (p.output.kind != LinearOutput::Kind::kQueriesAndCache || p.cache_format == Format::kF32) {
    function(Epilogue<float, float>(p.output, column));
  } else if (p.cache_format == Format::kF16) {
    function(Epilogue<gpu::F16, float>(p.output, column));
  } else {
    function(Epilogue<gpu::BF16, float>(p.output, column));
  }
}

}  // namespace unspool::cuda::simt
