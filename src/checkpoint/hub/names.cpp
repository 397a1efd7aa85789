#include "checkpoint/hub/names.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <optional>
#include <set>

#include "base/fail.h"
#include "base/json.h"
#include "base/printable.h"
#include "checkpoint/hub/gguf_names.h"

namespace unspool::hub {
namespace {

constexpr std::size_t kMaxNameLength = 200;

bool is_hex(std::string_view text) { return text.find_first_not_of("0123456789abcdef") == std::string_view::npos; }

}  // namespace

bool is_plain_name(std::string_view text) {
  const auto allowed = [](char c) {
    return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') || c == '_' || c == '-' ||
           c == '.' || c == '+';
  };
  return !text.empty() && text.size() <= kMaxNameLength && text.front() != '.' && std::ranges::all_of(text, allowed);
}

bool is_plain_path(std::string_view text) {
  for (std::size_t slash = text.find('/'); slash != std::string_view::npos; slash = text.find('/')) {
    if (!is_plain_name(text.substr(0, slash))) return false;
    text.remove_prefix(slash + 1);
  }
  return is_plain_name(text);
}

// The cache writes a repository's slash as two dashes, so the hub forbids them in names.
bool is_repository(std::string_view text) {
  return text.size() <= kMaxNameLength && is_plain_path(text) && std::ranges::count(text, '/') <= 1 &&
         text.find("--") == std::string_view::npos;
}

ModelName ModelName::parse(std::string_view text) {
  // The tag and the revision may come in either order.
  const auto part_after = [&](char sign, char other) -> std::optional<std::string> {
    if (text.find(sign) == std::string_view::npos) return std::nullopt;
    const std::string_view rest = text.substr(text.find(sign) + 1);
    return std::string(text.find(other) > text.find(sign) ? rest.substr(0, rest.find(other)) : rest);
  };
  const std::string_view repository = text.substr(0, text.find_first_of(":@"));
  const std::optional<std::string> tag = part_after(':', '@');
  const std::optional<std::string> revision = part_after('@', ':');
  if (!tag && has_gguf_extension(repository) &&
      (repository.find('/') == std::string_view::npos || !is_repository(repository))) {
    refuse_param("model", "there is no file '{}'; one on the hub is named as in owner/repository:Q4_K_M", text);
  }
  if (!is_repository(repository)) {
    refuse_param("model", "there is no folder '{}', and that is not a hub name such as owner/name", text);
  }
  if (revision && !is_plain_path(*revision)) {
    refuse_param("model", "{}: '{}' is not a branch, tag or commit", text, *revision);
  }
  if (tag && !is_plain_path(*tag)) refuse_param("model", "{}: '{}' is not a GGUF tag such as Q4_K_M", text, *tag);
  return {std::string(repository), tag.value_or(""), revision.value_or("main"), revision.has_value()};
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
