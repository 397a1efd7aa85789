#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "cli/arguments.h"
#include "cli/formats/table.h"
#include "cli/io/line_reader.h"

namespace unspool::cli {

/// One line, item or row of an input file.
struct Entry {
  /// From 0.
  std::int64_t index = 0;
  std::size_t bytes = 0;
  std::optional<Request> request;
  std::optional<InputError> error;
  /// As JSON. Empty where the request has none.
  std::string id;
  /// As in Table::Row.
  std::string cells;

  bool is_blank() const { return !request && !error; }
};

/// The requests of --input, with the flags as their defaults. Lines are read as they come. An array or a table is read
/// whole, so that a fault in its shape shows before anything runs.
class PromptFile {
 public:
  explicit PromptFile(const Arguments& arguments);
  PromptFile(const PromptFile&) = delete;
  PromptFile& operator=(const PromptFile&) = delete;

  const File& file() const { return lines_.file(); }
  const std::optional<Table>& table() const { return table_; }
  /// How many entries there are, or 0 where the input cannot be read twice.
  std::int64_t count() const;

  /// Whether next() would return at once. A pipe may keep it waiting.
  bool ready() { return size_ || lines_.ready(); }
  /// Between lines of JSON a blank line is only spacing.
  bool counts_blank_lines() const { return is_text(format_) || is_table(format_); }
  bool at_end() { return size_ ? next_index_ == *size_ : lines_.ready() && lines_.at_end(); }
  bool has_entry() { return ready() && !at_end(); }
  /// Throws InputError where a file of no stated format starts with a request in JSON.
  std::optional<Entry> next();

  /// Such as "line 3", "item 3" or "row 3".
  std::string place_of(std::int64_t index) const;
  /// The error with that in its message.
  InputError locate(const Error& error, std::int64_t index) const;
  /// Logs such a message under the file's name.
  void report(std::string_view message) const;

 private:
  void read_whole_file(const std::optional<std::string>& column);
  std::optional<Line> next_text(Entry& entry);
  std::optional<Request> request_of(Line line, std::string& id) const;
  bool looks_like_json(std::string_view line) const;
  Prompt text_in(std::string_view object) const;

  LineReader lines_;
  InputFormat format_;
  Request defaults_;
  Affixes affixes_;
  /// Whether a line of white space alone is text, as it is to a tokenizer, or blank.
  bool keeps_white_space_;
  /// For embed and rerank: the keys that may hold an object's text. Its other members are passed over.
  std::vector<std::string> text_keys_;
  std::optional<Table> table_;
  std::string json_;
  std::vector<std::string_view> items_;
  /// Set for a file that was read whole.
  std::optional<std::int64_t> size_;
  std::int64_t next_index_ = 0;
};

}  // namespace unspool::cli
