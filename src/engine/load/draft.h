#pragma once

#include <optional>
#include <string>

#include "engine/load/device.h"
#include "engine/speculation/speculator.h"

namespace unspool {

/// A draft model or a prediction layer, loaded.
struct Draft {
  /// For the log.
  std::string description;
  Program program;
  bool is_quantised = false;
  Device device;
  std::optional<PredictionLayer> layer;

  std::size_t bytes() const;
};

struct DraftedDevice {
  Device target;
  std::optional<Draft> draft;
};

/// Loads EngineOptions::draft, or else the model's prediction layer if there is room for it, and then the model in the
/// memory that remains. Throws InputError for a draft model that does not suit it, before any weights are loaded.
DraftedDevice open_with_draft(const ModelFiles& files, const DeviceChoice& choice, const EngineOptions& options);

/// The proposers that the options ask for. `info` describes the model, which `target` runs.
Speculator make_speculator(const Program& program, const BackendInfo& target, const EngineInfo& info,
                           std::optional<Draft> draft, const EngineOptions& options);

}  // namespace unspool
