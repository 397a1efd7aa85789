#pragma once

// Where the parts of a model lie, and the back end that follows from that.

#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "backend/backend.h"
#include "backend/kv_cache_budget.h"
#include "program/program.h"

namespace unspool {

/// A device, as it was named. A card may be named more than once.
struct Site {
  /// Unset for the CPU.
  std::optional<int> gpu;
  /// As in BackendOptions.
  std::size_t memory = 0;
  std::size_t driver_bytes = 0;
  /// How many sites divide this card's free memory.
  int sharers = 1;
  int layers = 0;

  std::string name() const;
};

struct Placement {
  /// In the order in which they run. The CPU comes first, since it can then hold the embedding, which is only looked
  /// up, and a GPU the output layer, which is read whole.
  std::vector<Site> sites;
  /// So many layers with experts, from the first on, keep them in host memory.
  int host_expert_layers = 0;
  /// A cap on host memory, or 0.
  std::size_t host_memory = 0;
  /// Whether the GPUs have room for the context with which it was found.
  bool has_room = true;

  bool has_cpu_layers() const { return !sites.front().gpu; }
  bool uses_host() const { return has_cpu_layers() || host_expert_layers > 0; }
};

/// Such as "--device cuda:0,cpu --layers 20,8".
std::string flags_of(const Placement& placement, const Program& program);

/// The options of the part on a site.
BackendOptions options_on(const Site& site, const Placement& placement, BackendOptions options);
/// What that part needs, and what the site has for it.
KvCacheBudget budget_on(const Site& site, const Program& part, const BackendOptions& own);
/// The same in the pages that all parts have in common, which are the CPU's if it has a part.
KvCacheBudget in_common_pages(const Placement& placement, const KvCacheBudget& budget);

/// Where a part does not fit, throws as size_kv_cache() does, before any weight is read.
std::unique_ptr<Backend> make_placed_backend(const Program& program, const Placement& placement,
                                             const BackendOptions& options);

}  // namespace unspool
