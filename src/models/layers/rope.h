#pragma once

#include "checkpoint/config.h"
#include "program/program.h"

namespace unspool {

/// The unscaled rotation of the first `width` values of a head.
Rotation plain_rotation(double theta, int width);

struct Rope {
  Rotation rotation;
  /// The trained context, or the longer one that the scaling is made for.
  int context = 0;
};

/// Reads rope_parameters, or the older rope_theta and rope_scaling, for a rotation of whole heads.
Rope read_rope(const Config& config, int head_size, int max_positions);
/// The same for GPT-NeoX, which rotates a share of each head and has older keys of its own.
Rope read_partial_rope(const Config& config, int head_size, int max_positions);

}  // namespace unspool
