#pragma once

#include <string>

namespace unspool::cli {

enum class InputFormat {
  /// Text, unless it turns out to start with a request in JSON.
  kUnstated,
  kText,
  kJsonLines,
  kJson,
  kCsv,
  kTsv,
};

inline constexpr const char* kInputFormats = "auto|text|jsonl|json|csv|tsv";

/// The format that --input-format names or, for "auto", the path's extension. Throws InputError for an unknown name,
/// and for the extension of a file that is not text.
InputFormat input_format_of(const std::string& name, const std::string& path);

inline bool is_table(InputFormat format) { return format == InputFormat::kCsv || format == InputFormat::kTsv; }
inline bool is_text(InputFormat format) { return format == InputFormat::kUnstated || format == InputFormat::kText; }

}  // namespace unspool::cli
