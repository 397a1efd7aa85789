#pragma once

#include <vector>

#include "checkpoint/config.h"

namespace unspool {

// Sliding windows, as in Locality::window: 0 is none.

/// sliding_window, which null switches off.
int read_window(const Config& config, int fallback);

/// Gives `window` to the layers that layer_types marks, or without that key, to those from `first_sliding` on.
std::vector<int> read_layer_windows(const Config& config, int layers, int window, int first_sliding);

/// Gives `window` to the layers that are marked as sliding.
std::vector<int> windows_of(const Config& config, const std::vector<bool>& is_sliding, int window);

/// Qwen's published configs set a window and switch it off.
std::vector<int> read_qwen_windows(const Config& config, int layers);

}  // namespace unspool
