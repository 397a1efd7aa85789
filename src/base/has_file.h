#pragma once

#include <filesystem>
#include <string_view>
#include <system_error>

namespace unspool {

/// A broken link counts as a file, so that opening it reports the fault and the file is not passed over.
inline bool has_file(const std::filesystem::path& folder, std::string_view name) {
  std::error_code ignored;
  return std::filesystem::exists(std::filesystem::symlink_status(folder / name, ignored));
}

}  // namespace unspool
