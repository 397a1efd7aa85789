// The stages that only a pooled program has.

#include "backend/cuda/forward/launcher.h"

namespace unspool::cuda {

void Launcher::enqueue(const fused::Pool& stage) const {
  static_assert(fused::Pool::kMostModes * PoolParams::kModeBits <= 32);
  static_assert(static_cast<int>(fused::Pool::Mode::kWeightedMean) == static_cast<int>(PoolMode::kWeightedMean));
  PoolParams params{value(stage.input), output(), input<PooledText>(layout_.texts), rows()};
  for (std::size_t i = 0; i < stage.modes.size(); ++i) {
    params.modes |= static_cast<unsigned>(stage.modes[i]) << i * PoolParams::kModeBits;
  }
  pool(queue_, model_.precision.activations(), params);
}

void Launcher::enqueue(const fused::ResidualNorm& stage) const {
  static_assert(fused::ResidualNorm::kWidest == ResidualNormParams::kWidest);
  residual_norm(queue_, model_.precision.activations(),
                {.input = value(stage.input).narrow,
                 .residual = value(stage.residual).narrow,
                 .output = output(),
                 .rows = rows(),
                 .gain = model_.weights.vector(stage.gain),
                 .bias = model_.weights.vector(stage.bias),
                 .epsilon = stage.epsilon,
                 .subtract_mean = stage.kind == fused::Norm::Kind::kLayer});
}

bool Launcher::try_encoder_linear(const fused::Linear& stage) const {
  const PackedParts& weight = model_.weights.parts(stage.weight);
  const bool has_gelu = stage.activation == Activation::kGelu;
  if (shape_.texts == 0 || plan_.values[stage_].rows != Rows::kSource || !model_.precision.tensor_cores ||
      pending_norm_ || weight.count > 1 || weight.at[0].is_quantised() || !stage.bias || stage.gated ||
      (stage.activation && !has_gelu) || !gives_only_narrow(plan_.stages[stage_], model_.facts.forms[stage_])) {
    return false;
  }
  const EncoderLinearParams params{value(stage.input).narrow,         rows(),          weight.at[0],
                                   model_.weights.vector(stage.bias), output().narrow, has_gelu};
#ifdef UNSPOOL_WGMMA
  // Smaller tiles are faster until there are ones of 128 x 192 for half of the multiprocessors.
  const int tiles = divide_up(rows(), 128) * divide_up(params.weight.rows, 192);
  if (queue_.limits.wgmma && rows() > 64 && 2 * tiles >= queue_.limits.multiprocessors) {
    wgmma_encoder_linear(queue_, model_.precision.stored, params);
    return true;
  }
#endif
  // Without GELU the usual kernels give the same bits, and choose among more tiles.
  if (has_gelu) mma_gelu_linear(queue_, model_.precision.stored, params);
  return has_gelu;
}

}  // namespace unspool::cuda
