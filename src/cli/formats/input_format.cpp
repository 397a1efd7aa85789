#include "cli/formats/input_format.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <optional>
#include <string_view>
#include <utility>

#include "base/fail.h"

namespace unspool::cli {
namespace {

constexpr auto kFormatNames = std::to_array<std::pair<std::string_view, InputFormat>>({
    {"text", InputFormat::kText},
    {"txt", InputFormat::kText},
    {"jsonl", InputFormat::kJsonLines},
    {"ndjson", InputFormat::kJsonLines},
    {"json", InputFormat::kJson},
    {"csv", InputFormat::kCsv},
    {"tsv", InputFormat::kTsv},
    {"tab", InputFormat::kTsv},
});
constexpr auto kBinaryExtensions =
    std::to_array<std::string_view>({"xlsx", "xls", "ods", "parquet", "docx", "odt", "pdf", "rtf", "gz", "zip", "zst"});

std::string lower_case(std::string text) {
  std::ranges::transform(text, text.begin(), [](unsigned char c) { return static_cast<char>(std::tolower(c)); });
  return text;
}

std::optional<InputFormat> format_named(std::string_view name) {
  for (const auto& [each, format] : kFormatNames) {
    if (each == name) return format;
  }
  return std::nullopt;
}

}  // namespace

InputFormat input_format_of(const std::string& name, const std::string& path) {
  if (lower_case(name) != "auto") {
    if (const std::optional<InputFormat> format = format_named(lower_case(name))) return *format;
    refuse_param("input_format", "--input-format must be {}, not \"{}\"", kInputFormats, name);
  }
  const std::size_t dot = path.rfind('.');
  const std::string extension = dot == std::string::npos ? "" : lower_case(path.substr(dot + 1));
  if (std::ranges::count(kBinaryExtensions, extension) > 0) {
    refuse_param("input", "{}: a .{} file is not plain text; save or unpack it as text, CSV or JSONL", path, extension);
  }
  return format_named(extension).value_or(InputFormat::kUnstated);
}

}  // namespace unspool::cli
