#include "engine/load/placement/placement.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "backend/cache_groups.h"
#include "backend/cpu/cpu_backend.h"
#include "backend/cpu/setup.h"
#include "backend/cuda/cuda_backend.h"
#include "backend/pipeline/cache_mapping.h"
#include "backend/pipeline/pipeline.h"
#include "base/byte_size.h"
#include "base/fail.h"
#include "program/parts.h"

namespace unspool {
namespace {

struct Part {
  Site site;
  Program program;
  BackendOptions options;
  std::unique_ptr<HostExperts> experts;
  KvCacheBudget budget;
};

std::vector<Part> parts_of(const Program& program, const Placement& placement, const BackendOptions& options) {
  const LayerCuts cuts(program);
  std::vector<Part> parts;
  int first = LayerCuts::kStart;
  for (const Site& site : placement.sites) {
    const int end = std::max(first, 0) + site.layers;
    Part& part =
        parts.emplace_back(Part{site, cuts.part(std::exchange(first, end), end), options_on(site, placement, options)});
    if (site.gpu && has_host_experts(part.program)) part.experts = cpu::make_host_experts(part.program, part.options);
    part.budget = budget_on(site, part.program, part.options);
  }
  return parts;
}

/// Returns their bytes.
std::size_t check_host_experts(std::span<const Part> parts, std::size_t cap) {
  std::size_t bytes = 0;
  for (const Part& part : parts) bytes += part.experts ? part.experts->bytes() : 0;
  const auto message = [&](std::string_view limit) {
    return fmt::format(
        "the experts in host memory need {}, but {}; a smaller file, or quantize int4 for a 16-bit one, needs less",
        format_bytes(bytes), limit);
  };
  if (cap > 0 && bytes > cap)
    throw InputError(message("the CPU's memory is limited to " + format_bytes(cap)), "memory");
  if (const std::size_t free = cpu::memory_to_use(); bytes > free)
    throw Error(message(fmt::format("cpu has {} free", format_bytes(free))));
  return bytes;
}

KvCacheSize size_common_cache(const Program& program, const Placement& placement, std::span<const Part> parts,
                              std::size_t expert_bytes) {
  std::vector<KvCacheSize> sizes;
  for (const Part& part : parts) {
    const BackendOptions& own = part.options;
    KvCacheBudget budget = in_common_pages(placement, part.budget);
    budget.subject = parts.size() > 1 ? "the model's part on " + budget.device : "the model's part on the GPU";
    // The scheduler keeps the pages of the widest window, whichever part has that layer.
    if (budget.window > 0) budget.window = CacheGroups(program, own.context).window;
    if (!part.site.gpu) budget.weight_bytes += expert_bytes;
    sizes.push_back(size_kv_cache(budget, own));
  }
  return common_cache_size(sizes);
}

}  // namespace

std::string Site::name() const { return gpu ? fmt::format("cuda:{}", *gpu) : "cpu"; }

std::string flags_of(const Placement& placement, const Program& program) {
  std::vector<Site> sites = placement.sites;
  if (placement.has_cpu_layers()) std::rotate(sites.begin(), sites.begin() + 1, sites.end());
  std::vector<std::string> names;
  std::vector<int> layers;
  for (const Site& site : sites) {
    names.push_back(site.name());
    layers.push_back(site.layers);
  }
  std::string flags = fmt::format("--device {}", fmt::join(names, ","));
  if (sites.size() > 1) flags += fmt::format(" --layers {}", fmt::join(layers, ","));
  if (count_expert_layers(program) > 0) flags += fmt::format(" --cpu-experts {}", placement.host_expert_layers);
  return flags;
}

BackendOptions options_on(const Site& site, const Placement& placement, BackendOptions options) {
  options.memory = site.memory;
  options.driver_bytes = site.driver_bytes;
  if (!site.gpu) options.fp8_cache = false;
  if (options.step_tokens > 0 || placement.sites.size() == 1) return options;
  // The parts must agree. Beside the CPU's pace, longer steps would only take a GPU's room for layers.
  const int tokens = placement.has_cpu_layers() && placement.host_expert_layers == 0 ? 512 : 2048;
  options.step_tokens = static_cast<int>(std::clamp<std::int64_t>(
      std::int64_t{options.context} * options.max_batch, options.max_batch, std::max(tokens, options.max_batch)));
  return options;
}

KvCacheBudget budget_on(const Site& site, const Program& part, const BackendOptions& own) {
  KvCacheBudget budget = site.gpu ? cuda::measure(part, own, *site.gpu) : cpu::measure(part, own);
  budget.available_bytes /= site.sharers;
  budget.spare_bytes /= site.sharers;
  return budget;
}

KvCacheBudget in_common_pages(const Placement& placement, const KvCacheBudget& budget) {
  return placement.has_cpu_layers() ? in_pages_of(cpu::kPageTokens, budget) : budget;
}

std::unique_ptr<Backend> make_placed_backend(const Program& program, const Placement& placement,
                                             const BackendOptions& options) {
  const Program placed = with_host_experts(program, placement.host_expert_layers);
  std::vector<Part> parts = parts_of(placed, placement, options);
  const KvCacheSize cache =
      size_common_cache(placed, placement, parts, check_host_experts(parts, placement.host_memory));
  std::vector<PipelinePart> loaded;
  for (Part& part : parts) {
    const int page_tokens = in_common_pages(placement, part.budget).page_tokens;
    part.options.cache_size = in_shorter_pages(cache, page_tokens / part.budget.page_tokens);
    loaded.push_back({part.site.gpu
                          ? cuda::make_backend(part.program, part.options, *part.site.gpu, std::move(part.experts))
                          : cpu::make_backend(part.program, part.options),
                      part.program.export_width()});
  }
  if (loaded.size() == 1) return std::move(loaded.front().backend);
  return make_pipeline(placed, options, std::move(loaded), least_micro_batch_rows(placed));
}

}  // namespace unspool
