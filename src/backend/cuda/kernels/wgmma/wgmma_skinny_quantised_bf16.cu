#include "backend/cuda/kernels/wgmma/skinny_quantised.cuh"

namespace unspool::cuda::wgmma {

template void skinny_quantised_linear<gpu::BF16>(const gpu::Queue&, const LinearParams&, const Tiling&);

}  // namespace unspool::cuda::wgmma
