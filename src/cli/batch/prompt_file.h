#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "cli/arguments.h"
#include "cli/io/line_reader.h"

namespace unspool::cli {

/// One line of an input file.
struct Entry {
  /// From 0.
  std::int64_t index = 0;
  std::size_t bytes = 0;
  std::optional<Request> request;
  std::optional<InputError> error;

  bool is_blank() const { return !request && !error; }
};

/// Throws InputError for a prefix before token ids.
void prepend(const std::string& prefix, Prompt& prompt);

/// The requests of --input, with the flags as their defaults.
class PromptFile {
 public:
  explicit PromptFile(const Arguments& arguments);

  LineReader& lines() { return lines_; }
  std::optional<Entry> next();

  /// The error with the line's number in its message.
  static InputError locate(const Error& error, std::int64_t index);
  /// Logs such a message under the file's name.
  void report(std::string_view message) const;

 private:
  std::optional<Request> request_of(const Line& line) const;

  LineReader lines_;
  Request defaults_;
  std::string prefix_;
  bool is_jsonl_;
  /// Whether a line of white space alone is text, as it is to a tokenizer, or blank.
  bool keeps_white_space_;
  std::int64_t next_index_ = 0;
};

}  // namespace unspool::cli
