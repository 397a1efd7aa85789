#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

namespace unspool::doctor {

/// Empty where the variable is unset.
std::string variable(const char* name);

/// Cuts at any of the separators, which std::views::split cannot do. Keeps empty parts, but an empty text has none.
std::vector<std::string> split(std::string_view text, std::string_view separators);

/// With links followed, or unchanged where that fails.
std::filesystem::path real_path(const std::filesystem::path& path);

/// Sorted, and empty where the folder cannot be read.
std::vector<std::filesystem::path> entries_of(const std::filesystem::path& folder);

/// Empty where the file cannot be read.
std::string first_line(const std::filesystem::path& file);

}  // namespace unspool::doctor
