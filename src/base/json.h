#pragma once

#include <cstddef>
#include <filesystem>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>

namespace unspool {

using Json = nlohmann::json;
/// Keeps the order of keys, which matters in a schema and in whatever a model reads. Finding a key takes linear time.
using OrderedJson = nlohmann::ordered_json;

inline constexpr int kMaxJsonDepth = 64;
inline constexpr std::size_t kMaxJsonBytes = std::size_t{100} << 20;

/// Parses untrusted JSON within the limits above. Throws InputError, whose message starts with `origin`.
Json parse_json(std::string_view text, std::string_view origin);
OrderedJson parse_ordered_json(std::string_view text, std::string_view origin);

/// Writes U+FFFD for each escape of half a surrogate pair, which parse_json would refuse.
std::string without_lone_surrogates(std::string_view json);

/// The text of a file that Python's json module may have written, as JSON. NaN, Infinity and integers beyond a double's
/// range become strings, which are harmless under a key that nothing reads and are refused where a number is needed.
std::string read_json_text(const std::filesystem::path& path);
Json read_json_file(const std::filesystem::path& path);

}  // namespace unspool
