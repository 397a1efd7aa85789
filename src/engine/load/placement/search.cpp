#include "engine/load/placement/search.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/fail.h"
#include "program/parts.h"

namespace unspool {
namespace {

/// Beside a sequence's own recurrent state, so that drafts and the prefix cache have snapshots.
constexpr std::size_t kSnapshots = 7;

std::size_t room_of(const KvCacheBudget& budget, const BackendOptions& own) {
  const std::size_t spare = own.memory == 0 ? std::min(budget.available_bytes, budget.spare_bytes) : 0;
  return std::min(allowed_bytes(own), budget.available_bytes - spare);
}

/// The layers after the first with which a part can start.
std::vector<int> inner_cuts(const LayerCuts& cuts) {
  std::vector<int> layers;
  for (int layer = 1; layer < cuts.layers(); ++layer) {
    if (cuts.can_cut(layer)) layers.push_back(layer);
  }
  return layers;
}

/// Tries the placements that have one number of layers' experts in host memory.
class Layouts {
 public:
  Layouts(const Program& program, const PlacementRules& rules, const BackendOptions& options, int host_expert_layers)
      : program_(with_host_experts(program, host_expert_layers)),
        cuts_(program_),
        rules_(rules),
        options_(options),
        blank_{.sites = rules.gpus,
               .host_expert_layers = host_expert_layers,
               .host_memory = rules.cpu ? rules.cpu->memory : 0} {}

  /// With the layers that were given, or else in proportion to the GPUs' room.
  Placement nearest() const {
    Placement placement = blank_;
    if (!rules_.has_layers) {
      divide_by_room(placement.sites);
    } else if (rules_.cpu) {
      placement.sites.insert(placement.sites.begin(), *rules_.cpu);
    }
    return placement;
  }

  /// One in which the CPU has no layers that it was not given.
  std::optional<Placement> on_gpus() const {
    if (Placement placement = nearest(); fits(placement)) return placement;
    return rules_.has_layers || rules_.gpus.size() == 1 ? std::nullopt : fill(/*leaves_rest=*/false);
  }

  /// Each GPU takes all that it can, from the last layer back. With `leaves_rest` the CPU takes the rest.
  std::optional<Placement> fill(bool leaves_rest) const {
    Placement shape = blank_;
    if (leaves_rest && rules_.cpu) shape.sites.insert(shape.sites.begin(), *rules_.cpu);
    Placement placement = shape;
    placement.sites.clear();
    int end = cuts_.layers();
    for (std::size_t i = rules_.gpus.size(); i-- > 0;) {
      const Site& gpu = rules_.gpus[i];
      std::vector<int> firsts = {LayerCuts::kStart};
      for (int layer = leaves_rest ? 0 : 1; layer < end; ++layer) {
        if (cuts_.can_cut(layer)) firsts.push_back(layer);
      }
      const auto first = std::ranges::partition_point(firsts, [&](int each) { return !fits(gpu, shape, each, end); });
      if (first == firsts.end()) continue;
      placement.sites.insert(placement.sites.begin(), gpu)->layers = end - std::max(*first, 0);
      if (*first == LayerCuts::kStart) return placement;
      end = *first;
      if (end == 0) break;
    }
    if (placement.sites.empty() || !shape.has_cpu_layers()) return std::nullopt;
    placement.sites.insert(placement.sites.begin(), shape.sites.front())->layers = end;
    return placement;
  }

 private:
  bool fits(const Site& site, const Placement& placement, int first, int end) const {
    const BackendOptions own = options_on(site, placement, options_);
    const KvCacheBudget budget = in_common_pages(placement, budget_on(site, cuts_.part(first, end), own));
    const std::size_t cache = least_cache_bytes(budget, own.context) + kSnapshots * budget.state_bytes;
    return budget.weight_bytes + budget.workspace_bytes + cache <= room_of(budget, own);
  }

  bool fits(const Placement& placement) const {
    int first = LayerCuts::kStart;
    for (const Site& site : placement.sites) {
      const int end = std::max(first, 0) + site.layers;
      if (site.gpu && !fits(site, placement, first, end)) return false;
      first = end;
    }
    return true;
  }

  /// Each gets at least one layer.
  void divide_by_room(std::vector<Site>& sites) const {
    const std::vector<int> ends = inner_cuts(cuts_);
    // For each site, its room and that of all before it.
    std::vector<double> rooms;
    for (const Site& site : sites) {
      const BackendOptions own = options_on(site, blank_, options_);
      const std::size_t room =
          sites.size() == 1 ? 0 : room_of(budget_on(site, cuts_.part(ends.back(), cuts_.layers()), own), own);
      rooms.push_back((rooms.empty() ? 0 : rooms.back()) + static_cast<double>(room) + 1);
    }
    auto next = ends.begin();
    int first = 0;
    for (int i = 0; i + 1 < std::ssize(sites); ++i) {
      const double ideal = cuts_.layers() * rooms[i] / rooms.back();
      const auto end = std::ranges::min_element(next, ends.end() - (std::ssize(sites) - 2 - i), {},
                                                [&](int layer) { return std::abs(layer - ideal); });
      sites[i].layers = *end - std::exchange(first, *end);
      next = end + 1;
    }
    sites.back().layers = cuts_.layers() - first;
  }

  Program program_;
  LayerCuts cuts_;
  const PlacementRules& rules_;
  const BackendOptions& options_;
  /// All the GPUs, before their layers are set.
  Placement blank_;
};

void check_given_layers(const LayerCuts& cuts, const PlacementRules& rules) {
  std::int64_t end = rules.cpu ? rules.cpu->layers : 0;
  std::vector<std::int64_t> starts;
  for (const Site& gpu : rules.gpus) {
    if (gpu.layers < 1) refuse_param("layers", "layers must give each GPU at least one, not {}", gpu.layers);
    if (rules.cpu || end > 0) starts.push_back(end);
    end += gpu.layers;
  }
  if (end != cuts.layers()) refuse_param("layers", "layers adds up to {}, but the model has {}", end, cuts.layers());
  for (const std::int64_t start : starts) {
    if (cuts.can_cut(static_cast<int>(start))) continue;
    refuse_param("layers", "this model cannot be cut after {} layers, since later ones share their keys", start);
  }
}

void check_rules(const Program& program, const PlacementRules& rules) {
  if (rules.gpus.size() == 1 && !rules.cpu) return;
  if (program.has_encoder())
    refuse_param("device", "a model with an encoder runs on one device, but device names several");
  const LayerCuts cuts(program);
  if (rules.has_layers) return check_given_layers(cuts, rules);
  const std::ptrdiff_t parts = 1 + std::ssize(inner_cuts(cuts));
  if (parts < std::ssize(rules.gpus)) {
    refuse_param("device", "device names {} GPUs, but this model can be cut into {} at most", rules.gpus.size(), parts);
  }
}

}  // namespace

Placement find_placement(const Program& program, const PlacementRules& rules, const BackendOptions& options) {
  check_rules(program, rules);
  const int expert_layers = count_expert_layers(program);
  int least = std::min(rules.host_expert_layers.value_or(0), expert_layers);
  int most = std::min(rules.host_expert_layers.value_or(expert_layers), expert_layers);
  const Layouts lightest(program, rules, options, most);
  std::optional<Placement> best = lightest.on_gpus();
  while (best && least < most) {
    const int middle = (least + most) / 2;
    if (std::optional<Placement> placement = Layouts(program, rules, options, middle).on_gpus()) {
      best = std::move(placement);
      most = middle;
    } else {
      least = middle + 1;
    }
  }
  if (!best && rules.cpu && !rules.has_layers) best = lightest.fill(/*leaves_rest=*/true);
  if (best) return *std::move(best);
  Placement nearest = lightest.nearest();
  nearest.has_room = false;
  return nearest;
}

}  // namespace unspool
