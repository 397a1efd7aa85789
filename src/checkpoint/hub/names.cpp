#include "checkpoint/hub/names.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>

#include "base/fail.h"
#include "base/json.h"
#include "base/printable.h"

namespace unspool::hub {
namespace {

constexpr std::size_t kMaxNameLength = 200;

bool is_hex(std::string_view text) { return text.find_first_not_of("0123456789abcdef") == std::string_view::npos; }

bool is_plain_path(std::string_view text) {
  for (std::size_t slash = text.find('/'); slash != std::string_view::npos; slash = text.find('/')) {
    if (!is_plain_name(text.substr(0, slash))) return false;
    text.remove_prefix(slash + 1);
  }
  return is_plain_name(text);
}

}  // namespace

bool is_plain_name(std::string_view text) {
  const auto allowed = [](char c) {
    return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') || c == '_' || c == '-' ||
           c == '.' || c == '+';
  };
  return !text.empty() && text.size() <= kMaxNameLength && text.front() != '.' && std::ranges::all_of(text, allowed);
}

// The cache writes a repository's slash as two dashes, so the hub forbids them in names.
bool is_repository(std::string_view text) {
  return text.size() <= kMaxNameLength && is_plain_path(text) && std::ranges::count(text, '/') <= 1 &&
         text.find("--") == std::string_view::npos;
}

ModelName ModelName::parse(std::string_view text) {
  const std::size_t at = text.find('@');
  const std::string_view repository = text.substr(0, at);
  const std::string_view revision = at == std::string_view::npos ? "main" : text.substr(at + 1);
  if (!is_repository(repository)) {
    refuse_param("model", "there is no folder '{}', and that is not a hub name such as owner/name", text);
  }
  if (!is_plain_path(revision)) refuse_param("model", "{}: '{}' is not a branch, tag or commit", text, revision);
  return {std::string(repository), std::string(revision)};
}

bool is_sha1(std::string_view text) { return text.size() == 40 && is_hex(text); }
bool is_sha256(std::string_view text) { return text.size() == 64 && is_hex(text); }

std::vector<std::string> read_shard_names(const std::filesystem::path& index, std::string_view extension) {
  const Json document = read_json_file(index);
  const auto map = document.find("weight_map");
  if (map == document.end() || !map->is_object() || map->empty()) {
    refuse("{}: weight_map must be an object that gives each tensor's file", index.string());
  }
  std::set<std::string> names;
  for (const Json& value : *map) {
    const auto* name = value.get_ptr<const std::string*>();
    if (name == nullptr) refuse("{}: weight_map holds a {} in place of a file name", index.string(), value.type_name());
    if (!is_plain_name(*name) || !name->ends_with(extension)) {
      refuse("{}: weight_map names '{}', which is not a {} file beside it", index.string(), printable(*name),
             extension);
    }
    names.insert(*name);
  }
  return {names.begin(), names.end()};
}

}  // namespace unspool::hub
