#pragma once

#include "gpu/gemm/product.h"

namespace unspool::gpu::gemm_kernels {

/// Takes the call's scratch, and runs a product of T or Complex<T> values that has some output. It repacks what the
/// tier's kernel cannot read in place, and splits a product with few outputs along K.
template <class T>
void multiply_on_best_tier(Call& call, const Product& given);

}  // namespace unspool::gpu::gemm_kernels
