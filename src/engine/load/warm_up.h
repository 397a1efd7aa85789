#pragma once

#include "backend/backend.h"

namespace unspool {

/// Of one short sequence. With an encoder, encoding the source counts as prefill.
struct Speed {
  double prefill_tokens_per_s = 0;
  double decode_tokens_per_s = 0;
};

struct WarmUpOptions {
  /// The longest sequence or source that the back end takes.
  int longest = 0;
  bool has_encoder = false;
  /// Whether the back end does extra work for the first step of each shape, as a GPU loads kernels and records graphs.
  bool prepares_shapes = false;
};

/// Runs the steps that a first request would otherwise pay for, and times some, in about a second. It overwrites pages,
/// so it comes before any request. Throws what the back end throws.
Speed warm_up(Backend& backend, const WarmUpOptions& options);

/// As many whole pages as prefill does in a tenth of a second, but at least one, and no more than fit in a step.
int chunk_tokens_for(const Speed& speed, const Capacity& capacity);

}  // namespace unspool
