#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "cli/arguments.h"
#include "cli/line_reader.h"

namespace unspool::cli {

/// One line of an input file. With neither a request nor an error, it is blank.
struct Entry {
  /// From 0.
  std::int64_t index = 0;
  std::size_t bytes = 0;
  std::optional<Request> request;
  std::optional<InputError> error;
};

/// The requests of --input, with the flags as their defaults.
class PromptFile {
 public:
  explicit PromptFile(const Arguments& arguments);

  LineReader& lines() { return lines_; }
  std::optional<Entry> next();

  /// Logs an error of one line, and returns it with the line's number in its message.
  InputError report(const Error& error, std::int64_t index) const;

 private:
  std::optional<Request> request_of(Line line) const;

  LineReader lines_;
  Request defaults_;
  bool is_jsonl_;
  /// Whether a line of white space alone is text, as it is to a tokenizer, or blank.
  bool keeps_white_space_;
  std::int64_t next_index_ = 0;
};

}  // namespace unspool::cli
