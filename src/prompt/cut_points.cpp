#include "prompt/cut_points.h"

#include <algorithm>
#include <cstdint>
#include <optional>

#include "base/utf8.h"

namespace unspool::text {
namespace {

/// More than a line, so that blank lines and closing braces differ from each other.
constexpr std::size_t kHashedBytes = 48;

// FNV-1a and a final mix. std::hash would tie a request's result to the standard library.
std::uint64_t hash_of_place(std::string_view text) {
  std::uint64_t hash = 0xCBF29CE484222325;
  for (const char byte : text.substr(0, kHashedBytes)) hash = (hash ^ static_cast<unsigned char>(byte)) * 0x100000001B3;
  return (hash ^ hash >> 32) * 0x9E3779B97F4A7C15;
}

template <class Test>
std::optional<std::size_t> lowest_place(std::string_view text, std::size_t first, std::size_t last, Test is_place) {
  std::optional<std::size_t> best;
  std::uint64_t lowest = 0;
  for (std::size_t place = first; place <= last; ++place) {
    if (!is_place(place)) continue;
    const std::uint64_t hash = hash_of_place(text.substr(place));
    if (best && hash >= lowest) continue;
    best = place;
    lowest = hash;
  }
  return best;
}

}  // namespace

std::size_t character_start(std::string_view text, std::size_t offset) {
  if (offset >= text.size()) return text.size();
  while (is_continuation_byte(text[offset])) --offset;
  return offset;
}

std::string_view steady_tail(std::string_view prefix, std::size_t least, std::size_t most) {
  if (prefix.size() <= most) return prefix;
  const std::size_t first = prefix.size() - most;
  const std::size_t last = prefix.size() - std::min(least, most);
  const auto lowest = [&](auto is_place) { return lowest_place(prefix, first, last, is_place); };

  if (const auto line = lowest([&](std::size_t at) { return prefix[at - 1] == '\n'; })) return prefix.substr(*line);
  // A later line will do, unless it leaves next to nothing.
  const std::size_t newline = prefix.find('\n', last);
  if (newline != std::string_view::npos && prefix.size() - newline > most / 4) return prefix.substr(newline + 1);
  auto place = lowest([&](std::size_t at) { return at < prefix.size() && prefix[at] == ' '; });
  if (!place) place = lowest([&](std::size_t at) { return character_start(prefix, at) == at; });
  return prefix.substr(place.value_or(prefix.size()));
}

std::string_view head_lines(std::string_view suffix, std::size_t most) {
  if (suffix.size() <= most) return suffix;
  const std::string_view head = suffix.substr(0, character_start(suffix, most));
  const std::size_t newline = head.rfind('\n');
  return newline == std::string_view::npos ? head : head.substr(0, newline + 1);
}

}  // namespace unspool::text
