#pragma once

#include <vector>

#include "backend/cpu/kernels.h"
#include "backend/sampling/sampler.h"

namespace unspool::cpu {

/// Makes a few vectorised passes over a row, and never sorts it.
class SimdSampler final : public Sampler {
 public:
  /// `scratch` is room for a padded row of logits.
  SimdSampler(const Kernels& kernels, int choosable_tokens, float* scratch)
      : Sampler(choosable_tokens), kernels_(&kernels), scratch_(scratch) {}

 private:
  double log_sum_exp(Values row) const override;
  std::vector<TokenId> likeliest(Values row, int count) const override;
  TokenId select(Values row, const SamplingParams& sampling) const override;
  void write_logprobs(Values logits, double normaliser, std::span<float> row) const override;

  const Kernels* kernels_;
  float* scratch_;
};

}  // namespace unspool::cpu
