#include "base/json.h"

#include <algorithm>
#include <limits>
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

void check_size(std::string_view text, std::string_view origin) {
  if (text.size() > kMaxJsonBytes) {
    refuse("{}: {} of JSON is over the limit of {} MiB", origin, format_bytes(text.size()), kMaxJsonBytes >> 20);
  }
}

/// The string or the run of other text that `text` starts with.
std::string_view first_lexeme(std::string_view text) {
  if (!text.starts_with('"')) return text.substr(0, std::max<std::size_t>(text.find_first_of("\"[]{}:, \t\r\n"), 1));
  std::size_t end = 1;
  while (end < text.size() && text[end] != '"') end += text[end] == '\\' ? 2 : 1;
  return text.substr(0, end + 1);
}

bool is_number_of_python_alone(std::string_view word) {
  if (word == "NaN") return true;
  if (word.starts_with('-')) word.remove_prefix(1);
  return word == "Infinity" || (word.size() > std::numeric_limits<double>::max_exponent10 &&
                                word.find_first_not_of("0123456789") == std::string_view::npos);
}

}  // namespace

Json parse_json(std::string_view text, std::string_view origin) {
  check_size(text, origin);
  check_depth(text, origin);
  try {
    return Json::parse(text);
  } catch (const Json::exception& error) {
    refuse("{}: not valid JSON: {}", origin, reason_of(error));
  }
}

std::string without_lone_surrogates(std::string_view json) {
  constexpr std::size_t kEscape = 6;
  std::string mended(json);
  const auto is_half = [&](std::size_t at, std::string_view second_digits) {
    const std::string_view escape = json.substr(std::min(at, json.size()), kEscape);
    return escape.size() == kEscape && (escape.starts_with("\\ud") || escape.starts_with("\\uD")) &&
           second_digits.find(escape[3]) != std::string_view::npos;
  };
  for (std::size_t at = json.find('\\'); at != std::string_view::npos; at = json.find('\\', at + 2)) {
    if (is_half(at, "89abAB") && is_half(at + kEscape, "cdefCDEF")) {
      at += kEscape;
    } else if (is_half(at, "89abcdefABCDEF")) {
      mended.replace(at, kEscape, "\\ufffd");
    }
  }
  return mended;
}

std::string read_json_text(const std::filesystem::path& path) {
  const MappedFile file(path);
  std::string_view rest = file.text();
  check_size(rest, path.string());
  std::string text;
  while (!rest.empty()) {
    const std::string_view lexeme = first_lexeme(rest);
    const std::string_view quote = is_number_of_python_alone(lexeme) ? "\"" : "";
    text.append(quote).append(lexeme).append(quote);
    rest.remove_prefix(lexeme.size());
  }
  return without_lone_surrogates(text);
}

Json read_json_file(const std::filesystem::path& path) { return parse_json(read_json_text(path), path.string()); }

}  // namespace unspool
