#pragma once

#include <chrono>
#include <filesystem>
#include <string>

namespace unspool::hub {

/// What the environment says about the hub, under the names that huggingface_hub reads.
struct Settings {
  std::filesystem::path cache;
  std::string endpoint;  ///< Without a final slash.
  std::string token;
  bool offline = false;
  std::string ca_file;
  std::string ca_folder;
  /// How long the hub may stay silent when asked about a file, and when sending one.
  std::chrono::seconds lookup_timeout{};
  std::chrono::seconds download_timeout{};

  static Settings from_environment();
};

}  // namespace unspool::hub
