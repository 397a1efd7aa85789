#include "backend/cuda/kernels/linear.h"

namespace unspool::cuda {

void linear(const gpu::Queue& queue, Half format, SumOrder order, const LinearParams& params,
            const NormParams* input_norm) {
  // Fused, every block normalises every row, and keeps them all in shared memory.
  constexpr int kMaxFusedNormValues = 16384;
  const bool streamed = order == SumOrder::kSliced && params.rows <= kMaxStreamedRows;
  const bool fused =
      streamed && params.rows <= kMaxFusedNormRows && params.rows * params.weight.columns <= kMaxFusedNormValues;
  if (input_norm != nullptr && !fused) norm(queue, format, *input_norm);
  if (streamed) {
    streamed_linear(queue, format, params, fused ? input_norm : nullptr);
  } else {
    tiled_linear(queue, format, order, params);
  }
}

}  // namespace unspool::cuda
