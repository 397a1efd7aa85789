#pragma once

// The KV cache has up to three groups of layers, each with a pool of its own:
//
//   full        Pages for every position. Latents lie here too, and so do the tokens' ids, so every model has it.
//   window      Pages for the layers with a sliding window. A sequence gives back those that it has passed.
//   recurrent   One state of a fixed size for each sequence, and snapshots of it.

#include "program/program.h"

namespace unspool {

struct CacheGroups {
  CacheGroups(const Program& program, int context);

  /// Whether a self-attention with this Locality::window is in the window group.
  bool is_windowed(int layer_window) const { return layer_window > 0 && layer_window <= window; }

  /// The widest window of the window group, or 0 without that group.
  int window = 0;
  bool has_state = false;
};

}  // namespace unspool
