#pragma once

#include <cstddef>
#include <vector>

#include "backend/backend.h"
#include "engine/load/model_files.h"

namespace unspool {

/// What suits a kind of device, for work without beams and with them.
struct UsualBatch {
  int sequences = 0;
  int beams = 0;
};

/// How much runs at once. A search is one sequence, with a lane for each beam.
struct Batching {
  int sequences = 0;
  int lanes = 0;
};

/// How much of a back end a workload can use.
class Workload {
 public:
  /// An empty workload is an unknown one.
  Workload(const EngineOptions& options, const RequestResolver& resolver);

  /// For a caller that names no max_batch.
  Batching batching(const UsualBatch& usual) const;

  /// Sets the batch, and lowers it, the context and the cache to what the workload can fill.
  BackendOptions trim(BackendOptions options, const Batching& batching) const;

 private:
  /// The most tokens that a lane adds to the cache.
  struct Lane {
    int own = 0;
    int source = 0;
  };

  void add(const Settings& settings);

  std::vector<Lane> lanes_;
  int longest_ = 1;
  bool has_encoder_ = false;
  bool expects_beams_ = false;
};

}  // namespace unspool
