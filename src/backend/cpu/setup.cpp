#include "backend/cpu/setup.h"

#include <algorithm>
#include <cstdlib>
#include <limits>
#include <type_traits>

#include "backend/cpu/stages/attention_stage.h"
#include "backend/cpu/stages/delta_net_stage.h"
#include "backend/cpu/stages/dense_stages.h"
#include "backend/cpu/stages/exchange_stages.h"
#include "backend/cpu/stages/experts_stage.h"
#include "backend/cpu/stages/pool_stage.h"
#include "backend/cpu/system/host_limits.h"
#include "base/fail.h"

namespace unspool::cpu {

std::string_view wanted_tier() {
  const char* tier = std::getenv("UNSPOOL_CPU_TIER");  // NOLINT(concurrency-mt-unsafe)
  return tier == nullptr ? "" : tier;
}

Kernels kernels_for(std::string_view tier) {
  std::string names;
  for (const Kernels& kernels : supported_kernels()) {
    if (tier.empty() || tier == kernels.tier) return kernels;
    names += fmt::format("{}{}", names.empty() ? "" : ", ", kernels.tier);
  }
  refuse("UNSPOOL_CPU_TIER is \"{}\", but this build on this processor has only: {}", tier, names);
}

int threads_for(const BackendOptions& options) {
  constexpr int kMaxThreads = 1024;
  if (options.threads > kMaxThreads) {
    refuse_param("threads", "threads must be at most {}, not {}", kMaxThreads, options.threads);
  }
  return options.threads > 0 ? options.threads : usable_cores();
}

std::size_t memory_to_use() {
  const std::size_t available = available_memory().value_or(std::numeric_limits<std::size_t>::max());
  return available - std::min(available / 20, std::size_t{1} << 30);
}

std::vector<std::unique_ptr<Stage>> make_stages(const Plan& plan, WeightStore& weights) {
  const auto bind = [&]<class Fused>(const Fused& fused) {
    if constexpr (std::is_same_v<Fused, fused::LatentAttention>) {
      return make_stage(fused, plan.cache_layers[fused.layer]);
    } else if constexpr (std::is_same_v<Fused, fused::Input>) {
      return make_stage(fused);
    } else if constexpr (std::is_same_v<Fused, fused::Export>) {
      return make_stage(fused, plan.values[fused.input].width);
    } else {
      return make_stage(fused, weights);
    }
  };
  std::vector<std::unique_ptr<Stage>> stages;
  stages.reserve(plan.stages.size());
  for (const fused::Stage& stage : plan.stages) stages.push_back(std::visit(bind, stage));
  return stages;
}

std::string describe_threads(const Machine& machine, const WeightStore& weights) {
  const int threads = machine.pool.size();
  return fmt::format("{} thread{}{}", threads, threads == 1 ? "" : "s",
                     weights.has_integer_products() && machine.kernels.vnni ? ", VNNI" : "");
}

}  // namespace unspool::cpu
