#pragma once

#include <optional>
#include <vector>

#include "engine/load/placement/placement.h"

namespace unspool {

/// What the user has left open.
struct PlacementRules {
  /// At least one.
  std::vector<Site> gpus;
  /// Set where the CPU may take layers.
  std::optional<Site> cpu;
  /// Whether the sites' `layers` are given.
  bool has_layers = false;
  /// As Placement::host_expert_layers, where that is given. It may be more than the model has.
  std::optional<int> host_expert_layers;
};

/// The fastest placement with room for one sequence of the options' context. A GPU gives up experts before layers, and
/// as few of either as it can. Where none has room, it is the one that comes nearest, whose back end will say what is
/// missing. Throws InputError where the model cannot be cut as the rules ask.
Placement find_placement(const Program& program, const PlacementRules& rules, const BackendOptions& options);

}  // namespace unspool
