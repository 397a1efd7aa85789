#include "backend/cuda/tier.h"

#include "base/fail.h"

namespace unspool::cuda {
namespace {

struct Objection {
  const char* param;
  std::string reason;
};

std::optional<Objection> objection_to_card(const gpu::Device& device) {
  if (device.capability < 75) {
    return {{"tier", fmt::format("the mma tier needs capability 7.5, and the {} has {:.1f}", device.name,
                                 device.capability / 10.0)}};
  }
  if (!device.limits.tensor_cores)
    return {{"tier", fmt::format("the mma tier needs tensor cores, and the {} has none", device.name)}};
  if (device.limits.code_capability < 75) {
    return {{"tier",
             fmt::format("the mma tier needs code for capability 7.5, and this build's code for the {} is for {:.1f}",
                         device.name, device.limits.code_capability / 10.0)}};
  }
  return std::nullopt;
}

bool has_bf16(const gpu::Device& device) { return device.limits.code_capability >= 80; }

/// The stored format if the tensor cores take it, or else one in which the model does not overflow.
DType mma_dtype(const gpu::Device& device, const Program& program) {
  if (program.stored_type == DType::kF16) return DType::kF16;
  if (program.stored_type == DType::kBF16 && has_bf16(device)) return DType::kBF16;
  return program.fits_f16 ? DType::kF16 : DType::kBF16;
}

std::optional<Objection> objection_to_mma(const gpu::Device& device, DType dtype) {
  if (auto objection = objection_to_card(device)) return objection;
  if (dtype == DType::kF32) return {{"dtype", "tensor cores take f16 or bf16, not f32: use tier simt"}};
  if (dtype == DType::kBF16 && !has_bf16(device)) {
    return {{"dtype",
             fmt::format(
                 "on the {} the mma tier takes only f16, in which this model may overflow: use tier simt, or dtype f16",
                 device.name)}};
  }
  return std::nullopt;
}

}  // namespace

std::vector<Tier> tiers_of(const gpu::Device& device) {
  if (objection_to_card(device)) return {Tier::kSimt};
  if (!device.limits.wgmma) return {Tier::kSimt, Tier::kMma};
  return {Tier::kSimt, Tier::kMma, Tier::kWgmma};
}

TierChoice choose_tier(const gpu::Device& device, const Program& program, const BackendOptions& options) {
  if (options.tier == Tier::kWgmma && !device.limits.wgmma) {
    if (device.capability != 90)
      refuse_param("tier", "the wgmma tier needs capability 9.0, and the {} has {:.1f}", device.name,
                   device.capability / 10.0);
    refuse_param("tier", "the wgmma tier needs a build with the target 90, by CUDA 12.0 or later");
  }
  const DType dtype = options.dtype.value_or(mma_dtype(device, program));
  const std::optional<Objection> objection = objection_to_mma(device, dtype);
  if (objection && options.tier > Tier::kSimt) throw InputError(objection->reason, objection->param);
  if (objection || options.tier == Tier::kSimt) return {Tier::kSimt, options.dtype.value_or(program.stored_type)};
  return {options.tier.value_or(tiers_of(device).back()), dtype};
}

}  // namespace unspool::cuda
