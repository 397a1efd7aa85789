#include "models/layers/sliding_window.h"

#include <algorithm>
#include <limits>

#include "models/settings.h"

namespace unspool {

int read_window(const Config& config, int fallback) {
  return config.is_null("sliding_window") ? 0
                                          : config.size("sliding_window", fallback, std::numeric_limits<int>::max());
}

std::vector<int> read_layer_windows(const Config& config, int layers, int window, int first_sliding) {
  if (config.has("layer_types")) {
    return windows_of(config, read_layer_kinds(config, layers, "sliding_attention", /*period=*/1), window);
  }
  std::vector<int> windows(layers);
  std::fill(windows.begin() + std::min(first_sliding, layers), windows.end(), window);
  return windows;
}

std::vector<int> windows_of(const Config& config, const std::vector<bool>& is_sliding, int window) {
  std::vector<int> windows(is_sliding.size());
  for (std::size_t i = 0; i < windows.size(); ++i) {
    if (!is_sliding[i]) continue;
    if (window == 0) config.reject("layer_types", "sliding_window is switched off");
    windows[i] = window;
  }
  return windows;
}

std::vector<int> read_qwen_windows(const Config& config, int layers) {
  const int window = config.flag("use_sliding_window", false) ? read_window(config, 4096) : 0;
  return read_layer_windows(config, layers, window, window > 0 ? config.count("max_window_layers", 28) : 0);
}

}  // namespace unspool
