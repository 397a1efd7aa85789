#include "base/json.h"

#include <nlohmann/json.hpp>

#include "base/byte_size.h"
#include "base/fail.h"
#include "base/mapped_file.h"

namespace unspool {
namespace {

// The library has no limit on nesting, and copying or printing a document recurses. So the depth is checked first.
void check_depth(std::string_view text, std::string_view origin) {
  int depth = 0;
  bool in_string = false;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    if (c == '"') {
      in_string = !in_string;
    } else if (in_string) {
      if (c == '\\') ++i;
    } else if (c == '[' || c == '{') {
      if (++depth > kMaxJsonDepth) refuse("{}: JSON is nested more than {} deep", origin, kMaxJsonDepth);
    } else if (c == ']' || c == '}') {
      --depth;
    }
  }
}

// The library quotes the input that it stopped at, which may be long, and need not be UTF-8.
std::string reason_of(const Json::exception& error) {
  std::string_view reason = error.what();
  reason.remove_prefix(reason.find("] ") + 2);
  return std::string(reason.substr(0, std::min<std::size_t>(reason.find("; last read"), 200)));
}

}  // namespace

Json parse_json(std::string_view text, std::string_view origin) {
  if (text.size() > kMaxJsonBytes) {
    refuse("{}: {} of JSON is over the limit of {} MiB", origin, format_bytes(text.size()), kMaxJsonBytes >> 20);
  }
  check_depth(text, origin);
  try {
    return Json::parse(text);
  } catch (const Json::exception& error) {
    refuse("{}: not valid JSON: {}", origin, reason_of(error));
  }
}

Json read_json_file(const std::filesystem::path& path) {
  const MappedFile file(path);
  return parse_json(file.text(), path.string());
}

}  // namespace unspool
