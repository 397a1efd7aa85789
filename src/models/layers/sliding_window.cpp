#include "models/layers/sliding_window.h"

#include <algorithm>
#include <limits>
#include <string>

#include "base/fail.h"

namespace unspool {

int read_window(const Config& config, int fallback) {
  return config.is_null("sliding_window") ? 0
                                          : config.size("sliding_window", fallback, std::numeric_limits<int>::max());
}

std::vector<int> read_layer_windows(const Config& config, int layers, int window, int first_sliding) {
  std::vector<int> windows(layers);
  if (!config.has("layer_types")) {
    std::fill(windows.begin() + std::min(first_sliding, layers), windows.end(), window);
    return windows;
  }
  const std::vector<std::string> types = config.texts("layer_types");
  if (std::ssize(types) != layers) config.reject("layer_types", fmt::format("the model has {} layers", layers));
  for (int i = 0; i < layers; ++i) {
    if (types[i] == "full_attention") continue;
    if (types[i] != "sliding_attention") {
      config.reject("layer_types", "only full_attention and sliding_attention are implemented");
    }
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
