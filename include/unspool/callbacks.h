#pragma once

#include <cstdint>
#include <functional>
#include <string_view>

namespace unspool {

struct DownloadProgress {
  std::string_view file;
  std::uint64_t done_bytes = 0;
  /// 0 until the size is known.
  std::uint64_t total_bytes = 0;
};

/// The library prints nothing: it reports through these, on the thread that loads the model. Any may be empty.
struct Callbacks {
  /// One line for people, without a newline. Engine::submit() calls it too, once, if a suffix goes unused.
  std::function<void(std::string_view)> on_log;
  /// Called several times a second. Returning false ends the download with an Error; the next attempt resumes it.
  std::function<bool(const DownloadProgress&)> on_download;
  /// Gets the model's local path, before it is loaded. What it throws ends the loading.
  std::function<void(std::string_view)> on_path;
};

}  // namespace unspool
