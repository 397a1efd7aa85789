#pragma once

#include <optional>
#include <vector>

#include "backend/backend.h"
#include "engine/load/placement/search.h"
#include "unspool/engine.h"

namespace unspool {

/// The options that choose a back end, parsed.
struct DeviceChoice {
  enum class Kind { kAuto, kCpu, kCuda, kReference };

  Kind kind = Kind::kAuto;
  /// The first that is named.
  int gpu = 0;
  std::optional<DType> dtype;
  std::optional<Tier> tier;
  std::optional<Quantisation> quantisation;
  bool fp8_cache = false;
  /// Empty unless several devices are named. Then it has each in that order: a GPU's number, or nothing for the CPU.
  std::vector<std::optional<int>> list;
  /// Whether no device was named, so that a model may take others than GPU 0, even where an option asks for a GPU.
  bool may_spread = false;
  /// As in PlacementRules.
  std::optional<int> host_expert_layers;
};

/// Throws for an option that is wrong, or a GPU that was asked for and is not there, before any download starts.
DeviceChoice choose_device(const EngineOptions& options);

/// The devices of a choice with a GPU, and what the options say of each.
PlacementRules placement_rules(const DeviceChoice& choice, const EngineOptions& options);

}  // namespace unspool
