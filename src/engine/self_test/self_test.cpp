#include "unspool/self_test.h"

#include <utility>

#include "backend/cpu/cpu_backend.h"
#include "backend/cuda/cuda_backend.h"
#include "engine/self_test/kernel_checks.h"
#include "unspool/error.h"

namespace unspool {
namespace {

TierTest test_tier(const MakeBackend& make_backend) {
  TierTest test;
  std::string refusal;
  SelfCheck searches;
  DType last_type = DType::kF32;
  for (const DType type : {DType::kF32, DType::kF16, DType::kBF16}) {
    const Program program = self_test_program(type);
    std::unique_ptr<Backend> backend;
    try {
      backend = make_backend(program, self_test_options(type));
    } catch (const InputError& error) {
      refusal = error.what();  // Not every tier takes every format.
      continue;
    } catch (const Error& error) {
      test.obstacle = error.what();
      continue;
    }
    test.tier = backend->info().tier;
    test.dtypes.emplace_back(name_of(type));
    check_kernels(*backend, program, test.checks);
    backend.reset();
    check_beam_search(make_backend, type, searches);
    last_type = type;
  }
  if (!test.checks.empty()) {
    test.checks.push_back(std::move(searches));
    // In one format, to save time: bf16 where the tier has it, as such models are published.
    check_other_layers(make_backend, last_type, test.checks);
  }
  if (test.checks.empty() && test.obstacle.empty()) test.obstacle = refusal;
  return test;
}

}  // namespace

SelfTest self_test_cpu() {
  TierTest test = test_tier(cpu::make_backend);
  if (test.checks.empty()) return {.obstacle = test.obstacle};
  return {.tiers = {std::move(test)}};
}

SelfTest self_test_gpu(int index) {
  if (const auto obstacle = cuda::obstacle(index)) return {.obstacle = *obstacle};
  SelfTest test;
  for (const Tier tier : cuda::tiers(index)) {
    test.tiers.push_back(test_tier([&](const Program& program, BackendOptions options) {
      options.tier = tier;
      return cuda::make_backend(program, options, index);
    }));
    test.tiers.back().tier = name_of(tier);
  }
  return test;
}

std::string gpu_targets() { return cuda::built_targets(); }

}  // namespace unspool
