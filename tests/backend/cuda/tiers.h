#pragma once

#include "backend/cuda/cuda_backend.h"
#include "gpu/kernel_fixture.h"

namespace unspool::test {

/// Why GPU 0 cannot run a tier in a format, or empty if it can.
inline std::string skip_reason(Tier tier, DType dtype) {
  if (const auto reason = cuda::obstacle(0)) return "needs a GPU: " + *reason;
  if (tier == Tier::kSimt) return "";
  if (cuda::tiers(0).back() < tier) return "needs a GPU and code for the tier " + std::string(name_of(tier));
  const bool has_bf16 = gpu::open_device(0).limits.code_capability >= 80;
  return dtype == DType::kBF16 && !has_bf16 ? "needs a GPU and code for bf16 on tensor cores" : "";
}

}  // namespace unspool::test
