#pragma once

#include <cstddef>
#include <vector>

#include "backend/backend.h"
#include "engine/load/model_files.h"

namespace unspool {

/// The default batch of a kind of device: its sequences for work without beams, and its slots for work with them.
struct UsualBatch {
  int sequences = 0;
  int beams = 0;
};

/// How much runs at once. A search is one sequence, with a slot for each beam.
struct Batching {
  int sequences = 0;
  int slots = 0;
};

/// Sizes the batch and the KV cache for the requests that are known ahead, so that no memory is taken in vain.
class Workload {
 public:
  /// An empty workload is an unknown one.
  Workload(const EngineOptions& options, const RequestResolver& resolver);

  /// For a caller that names no max_batch.
  Batching batching(const UsualBatch& usual) const;

  /// The context below which a request would be refused, or a reply without a limit of its own would be cut short.
  int least_context() const { return least_context_; }

  /// Sets the batch, and lowers it, the context and the KV cache to what the workload can fill.
  BackendOptions trim(BackendOptions options, const Batching& batching) const;

 private:
  /// The most tokens that the sequence or beam in one slot adds to the KV cache.
  struct SlotTokens {
    int own = 0;
    int source = 0;
  };

  void add(const Settings& settings);

  std::vector<SlotTokens> slots_;
  int longest_ = 1;
  int least_context_ = 0;
  bool has_encoder_ = false;
  bool expects_beams_ = false;
};

}  // namespace unspool
