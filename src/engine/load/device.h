#pragma once

#include <memory>
#include <string>

#include "backend/backend.h"
#include "engine/load/device_choice.h"
#include "engine/load/model_files.h"
#include "unspool/engine.h"

namespace unspool {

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
  /// As in EngineInfo.
  std::string placement;
  double cpu_share = 0;
  /// Where a part is in host memory: which, and a setting that would be faster.
  std::string slow_part;
};

/// What the model needs on one device, and what that has. All is 0 where the device refuses the model.
KvCacheShortfall measure_need(const ModelFiles& files, EngineOptions options);

/// For a choice with a GPU: whether the model has a usual context on those that are named, with no more of it in host
/// memory than the options put there.
bool fits_as_asked(const ModelFiles& files, const DeviceChoice& choice, const EngineOptions& options);

/// Loads the weights.
Device open_device(const ModelFiles& files, const DeviceChoice& choice, const EngineOptions& options);

}  // namespace unspool
