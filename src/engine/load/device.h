#pragma once

#include <memory>
#include <optional>
#include <string>

#include "backend/backend.h"
#include "engine/load/model_files.h"
#include "unspool/engine.h"

namespace unspool {

/// The options that choose a back end, parsed.
struct DeviceChoice {
  enum class Kind { kAuto, kCpu, kCuda, kReference };

  Kind kind = Kind::kAuto;
  int gpu = 0;
  std::optional<DType> dtype;
  std::optional<Tier> tier;
  std::optional<Quantisation> quantisation;
  bool fp8_cache = false;
};

/// Throws for an option that is wrong, or a GPU that was asked for and is not there, before any download starts.
DeviceChoice choose_device(const EngineOptions& options);

struct Device {
  std::unique_ptr<Backend> backend;
  /// The context that requests see, which is lower than the model's where that did not fit.
  int context = 0;
  /// The longest sequence or source that the back end takes: less than `context` where the workload needs less.
  int longest = 0;
  /// The most sequences that run at once, where a search counts as one.
  int sequences = 0;
  /// Why the GPU was passed over, if it was.
  std::string passed_over;
};

/// Loads the weights.
Device open_device(const ModelFiles& files, const DeviceChoice& choice, const EngineOptions& options);

}  // namespace unspool
