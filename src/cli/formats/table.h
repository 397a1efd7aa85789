#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "cli/formats/csv.h"
#include "cli/io/whole_text.h"

namespace unspool::cli {

/// A table of prompts as a spreadsheet saves it, and the same table with a column of results.
class Table {
 public:
  struct Row {
    /// Empty where the row is no request.
    std::string prompt;
    /// The row as it is written again, up to its result. Empty for a blank line.
    std::string cells;
  };

  /// Finds the delimiter and the header, and checks every row. Throws InputError, naming the cause.
  Table(WholeText file, char usual_delimiter, const std::optional<std::string>& column);

  std::optional<Row> next();
  /// How many rows lie below the header.
  std::int64_t size() const { return size_; }
  /// From 1, as a spreadsheet counts.
  std::int64_t header_number() const { return header_number_; }
  /// How many rows above the header hold anything.
  int title_rows() const { return title_rows_; }
  /// How many rows below it hold anything, but no prompt.
  std::int64_t rows_without_prompt() const { return rows_without_prompt_; }

  /// All that the output has before its first result. Throws InputError where the table has such a column already.
  std::string head(const std::string& result_column) const;
  const std::string& line_ending() const { return line_ending_; }

 private:
  std::string only_column() const;
  void find_header(const std::string& column);
  void check_rows();
  std::string join(const Cells& cells) const;

  WholeText file_;
  /// Without a line that names the delimiter.
  std::string_view body_;
  std::string_view delimiter_line_;
  /// Those that the table may have, likeliest first.
  std::string delimiters_;
  Dialect dialect_;
  std::string line_ending_;
  Cells header_;
  std::int64_t header_number_ = 0;
  int title_rows_ = 0;
  std::size_t column_ = 0;
  std::int64_t size_ = 0;
  std::int64_t rows_without_prompt_ = 0;
  std::optional<RowReader> rows_;
};

/// A cell that a spreadsheet shows as this text, and never computes.
std::string text_cell(std::string_view text);

}  // namespace unspool::cli
