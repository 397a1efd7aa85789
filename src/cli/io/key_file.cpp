#include "cli/io/key_file.h"

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <fstream>
#include <sstream>
#include <string_view>

#include "base/fail.h"

namespace unspool::cli {

std::vector<std::string> read_key_file(const std::string& path) {
  constexpr std::streamsize kMostBytes = 1 << 20;
  std::string text(kMostBytes + 1, '\0');
  std::ifstream file(path, std::ios::binary);
  text.resize(file.read(text.data(), kMostBytes + 1).gcount());
  if (!file.is_open() || file.bad())
    refuse_param("api_key", "cannot read the key in {}: {}", path, std::strerror(errno));
  if (std::ssize(text) > kMostBytes) refuse_param("api_key", "{} is too long for a file of keys", path);
  if (constexpr std::string_view kMark = "\xEF\xBB\xBF"; text.starts_with(kMark)) text.erase(0, kMark.size());
  std::ranges::replace(text, '\r', '\n');

  std::vector<std::string> keys;
  std::istringstream lines(text);
  for (std::string line; std::getline(lines >> std::ws, line);) {
    keys.push_back(line.substr(0, line.find_last_not_of(" \t") + 1));
  }
  if (keys.empty()) refuse_param("api_key", "{} gives an empty key", path);
  // A heading, or a key that someone meant to withdraw, must not become a key.
  if (keys.size() > 1 && std::ranges::any_of(keys, [](const std::string& key) { return key.starts_with('#'); })) {
    refuse_param("api_key", "{} has a line that starts with #, but a file of keys has no comments", path);
  }
  return keys;
}

}  // namespace unspool::cli
