#pragma once

// Rows and cells of delimited text, through libcsv.

#include <csv.h>

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace unspool::cli {

using Cells = std::vector<std::string>;

/// NUL stands for none.
struct Dialect {
  char delimiter = ',';
  char quote = '"';
  /// Whether spaces around a cell are no part of it.
  bool is_spaced = false;
};

class RowReader {
 public:
  /// `text` has no NUL, and must outlive the reader.
  RowReader(std::string_view text, Dialect dialect);
  ~RowReader() { csv_free(&parser_); }
  RowReader(const RowReader&) = delete;
  RowReader& operator=(const RowReader&) = delete;

  /// A blank line is a row without cells. Gives nothing at the end, or where quotes do not pair up.
  std::optional<Cells> next();
  /// Of the last row that was asked for, from 1, as a spreadsheet counts.
  std::int64_t number() const { return number_; }
  bool is_malformed() const { return is_malformed_; }

 private:
  bool feed(std::string_view bytes);
  static void add_cell(void* text, std::size_t size, void* reader);
  static void end_row(int ending, void* reader);

  csv_parser parser_{};
  std::string_view rest_;
  Cells cells_;
  bool has_row_ = false;
  bool is_malformed_ = false;
  std::int64_t number_ = 0;
};

/// In quotes, if it holds one, a line ending or any of `delimiters`.
std::string format_cell(std::string_view text, std::string_view delimiters);

}  // namespace unspool::cli
