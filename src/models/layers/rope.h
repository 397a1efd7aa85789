#pragma once

#include <string_view>

#include "checkpoint/config.h"
#include "program/program.h"

namespace unspool {

/// The unscaled rotation of the first `width` values of a head.
Rotation plain_rotation(double theta, int width);

struct Rope {
  Rotation rotation;
  /// The trained context, or the longer one that the scaling is made for.
  int context = 0;
  /// As in Program.
  int short_context = 0;
};

/// What a family makes of a config's RoPE settings.
struct RopeRules {
  double theta = 10000;
  /// Above 0 for a family that may rotate a share of each head: the default of partial_rotary_factor.
  double share = 0;
  /// The keys at the top of the config that serve where the RoPE settings lack these two.
  std::string_view theta_key = "rope_theta";
  std::string_view share_key = "partial_rotary_factor";
  /// The family's one kind of scaling is longrope, which it also calls su and yarn.
  bool is_longrope = false;
};

/// rope_parameters, or the older rope_scaling.
Config rope_settings_of(const Config& config);

Rope read_rope(const Config& config, int head_size, int max_positions, const RopeRules& rules = {});
/// For a family whose rope_parameters hold an object for each type of layer, which is `settings`.
Rope read_layer_rope(const Config& config, const Config& settings, int head_size, int max_positions,
                     const RopeRules& rules);

/// What DeepSeek multiplies its scores by when its RoPE is scaled.
float read_rope_score_factor(const Config& config);

}  // namespace unspool
