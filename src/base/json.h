#pragma once

#include <cstddef>
#include <filesystem>
#include <nlohmann/json_fwd.hpp>
#include <string_view>

namespace unspool {

using Json = nlohmann::json;

inline constexpr int kMaxJsonDepth = 64;
inline constexpr std::size_t kMaxJsonBytes = std::size_t{100} << 20;

/// Parses untrusted JSON within the limits above. Throws InputError, whose message starts with `origin`.
Json parse_json(std::string_view text, std::string_view origin);
Json read_json_file(const std::filesystem::path& path);

}  // namespace unspool
