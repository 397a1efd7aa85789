#pragma once

#include "checkpoint/config.h"
#include "models/module.h"
#include "program/builder.h"

namespace unspool {

/// Qwen's gated delta net, with the projections around it.
struct DeltaNetSettings {
  DeltaNetShape shape;
  int taps = 0;
  int hidden = 0;
  float epsilon = 0;
  /// Qwen3-Next stores two input projections whose rows are grouped by key head. Its successors store four plain ones.
  bool is_interleaved = false;
};

DeltaNetSettings read_delta_net_settings(const Config& config, int hidden, float epsilon);
ValueId gated_delta_net(ProgramBuilder& b, ValueId x, const Module& module, const DeltaNetSettings& s);

}  // namespace unspool
