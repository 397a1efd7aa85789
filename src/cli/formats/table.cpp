#include "cli/formats/table.h"

#include <fmt/format.h>
#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <memory>
#include <new>
#include <utility>
#include <vector>

#include "base/fail.h"

namespace unspool::cli {
namespace {

constexpr std::string_view kDelimiters = ",;\t|";
constexpr std::string_view kCellSpace = " \t\r\n";
/// The header is one of so many first rows.
constexpr std::size_t kHeadRows = 50;

bool is_filled(std::string_view cell) { return cell.find_first_not_of(kCellSpace) != std::string_view::npos; }

std::ptrdiff_t filled_cells(const Cells& row) { return std::ranges::count_if(row, is_filled); }

/// Names are equal whatever their letter case, and the spaces around them.
std::string name_key(const std::string& name) {
  const std::unique_ptr<utf8proc_uint8_t, void (*)(void*)> folded(
      utf8proc_NFKC_Casefold(reinterpret_cast<const utf8proc_uint8_t*>(name.c_str())), std::free);
  std::string key = folded ? reinterpret_cast<const char*>(folded.get()) : name;
  key.erase(key.find_last_not_of(kCellSpace) + 1);
  return key.erase(0, key.find_first_not_of(kCellSpace));
}

/// Names that are spelt exactly so come before those that are only alike.
std::vector<std::size_t> columns_named(const Cells& row, const std::string& name) {
  std::vector<std::size_t> exact, alike;
  const std::string key = name_key(name);
  for (std::size_t i = 0; i < row.size(); ++i) {
    if (row[i] == name) exact.push_back(i);
    if (name_key(row[i]) == key) alike.push_back(i);
  }
  return exact.empty() ? alike : exact;
}

std::vector<Cells> head_rows(std::string_view text, Dialect dialect) {
  std::vector<Cells> rows;
  RowReader reader(text, dialect);
  while (std::optional<Cells> row = rows.size() < kHeadRows ? reader.next() : std::nullopt) {
    rows.push_back(std::move(*row));
  }
  return rows;
}

/// For a message, which a file must not fill or put control characters in.
std::string first_line_of(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(kCellSpace), text.size()));
  std::string line(text.substr(0, std::min<std::size_t>(text.find_first_of("\r\n"), 200)));
  std::ranges::replace_if(
      line, [](unsigned char c) { return c < ' '; }, ' ');
  return line;
}

/// People type a space after each comma.
bool is_spaced(const Cells& header, const Cells& row) {
  const auto has_space = [](const std::string& cell) { return cell.starts_with(' '); };
  return header.size() > 1 && !has_space(header.front()) && std::all_of(header.begin() + 1, header.end(), has_space) &&
         std::ranges::any_of(row, has_space);
}

/// In a single column, only its words tell a header from a title or from a first prompt.
bool starts_with_name(const std::vector<Cells>& rows) {
  constexpr auto kUsualNames = std::to_array<std::string_view>(
      {"text", "prompt", "prompts", "input", "question", "source", "sentence", "content", "description"});
  const auto is_usual = [&](const Cells& row) {
    return std::ranges::any_of(
        row, [&](const std::string& cell) { return std::ranges::count(kUsualNames, name_key(cell)) > 0; });
  };
  const auto first = std::ranges::find_if(rows, [](const Cells& row) { return filled_cells(row) > 0; });
  if (is_usual(*first)) return true;
  const std::string name = name_key(*std::ranges::find_if(*first, is_filled));
  const std::ptrdiff_t below = std::min<std::ptrdiff_t>(rows.end() - first - 1, 5);
  const std::ptrdiff_t most_spaces = below > 0 && filled_cells(first[1]) == 0 ? 0 : 2;
  return std::ranges::count(name, ' ') <= most_spaces && name.find_first_of(":#`!?") == std::string::npos &&
         !name.ends_with('.') && std::none_of(first + 1, first + 1 + below, is_usual);
}

/// Many programs write tabs between cells and give quotes no meaning.
bool is_tsv_without_quoting(std::string_view text) {
  RowReader quoted(text, {.delimiter = '\t'});
  while (quoted.next()) {
  }
  if (!quoted.is_malformed()) return false;
  std::size_t width = 0;
  RowReader bare(text, {.delimiter = '\t', .quote = '\0'});
  while (const std::optional<Cells> row = bare.next()) {
    if (filled_cells(*row) == 0) continue;
    if (row->size() < std::exchange(width, row->size())) return false;
  }
  return true;
}

}  // namespace

Table::Table(WholeText file, char usual_delimiter, const std::optional<std::string>& column)
    : file_(std::move(file)), body_(file_.text), delimiters_(kDelimiters) {
  std::swap(delimiters_.front(), delimiters_[delimiters_.find(usual_delimiter)]);
  const std::string_view first = body_.substr(0, body_.find_first_of("\r\n"));
  line_ending_ = body_.substr(first.size()).starts_with('\r') ? "\r\n" : "\n";
  if (first.size() == 5 && name_key(std::string(first.substr(0, 4))) == "sep=") {
    delimiter_line_ = first;
    delimiters_ = first.back();
    body_.remove_prefix(first.size());
    if (body_.starts_with('\r')) body_.remove_prefix(1);
    if (body_.starts_with('\n')) body_.remove_prefix(1);
  }
  if (!is_filled(body_)) return;
  if (delimiters_.front() == '\t' && is_tsv_without_quoting(body_)) dialect_.quote = '\0';
  find_header(column ? *column : only_column());
  check_rows();
  rows_.emplace(body_, dialect_);
  for (std::int64_t row = 0; row < header_number_; ++row) rows_->next();
}

/// A title above a wider table looks like the header of a single column, whose cells all hold a delimiter.
std::string Table::only_column() const {
  std::string name;
  bool is_header = false;
  for (const char delimiter : delimiters_) {
    std::vector<Cells> rows = head_rows(body_, {delimiter, dialect_.quote});
    const auto is_empty = [](const Cells& row) { return filled_cells(row) == 0; };
    if (std::ranges::all_of(rows, is_empty)) continue;
    const bool is_name = starts_with_name(rows);
    std::erase_if(rows, is_empty);
    if (filled_cells(rows.front()) > 1) {
      refuse_param("column", "the table has several columns ({}); name the one with the prompts with --column",
                   first_line_of(body_));
    }
    const std::size_t wide = std::ranges::count_if(rows, [](const Cells& row) { return filled_cells(row) > 1; });
    if (wide >= 2 && (2 * wide >= rows.size() || filled_cells(rows.back()) > 1)) {
      refuse_param("column",
                   "the first row ({}) may be a title, since later rows have several cells; name the column with the "
                   "prompts with --column",
                   first_line_of(body_));
    }
    if (!name.empty() && rows.front().size() == 1) continue;
    name = *std::ranges::find_if(rows.front(), is_filled);
    is_header = is_name;
  }
  if (name.empty()) refuse_param("column", "the table has no header, or a quote in it is not closed");
  if (!is_header) {
    refuse_param("column",
                 "the first row ({}) may be a title or a prompt; name the header with --column, or give --input-format "
                 "text where there is none",
                 first_line_of(body_));
  }
  return name;
}

/// The header is the first row that has the column, under the delimiter that gives it the most cells.
void Table::find_header(const std::string& column) {
  std::vector<Cells> head;
  const char quote = dialect_.quote;
  for (const char delimiter : delimiters_ + '\0') {
    std::vector<Cells> rows = head_rows(body_, {delimiter, quote});
    const auto row =
        std::ranges::find_if(rows, [&](const Cells& each) { return !columns_named(each, column).empty(); });
    if (row == rows.end()) continue;
    const std::int64_t number = row - rows.begin() + 1;
    if (header_number_ > 0 && (number > header_number_ || (number == header_number_ && row->size() <= header_.size())))
      continue;
    header_ = *row;
    header_number_ = number;
    // In a single column, a comma needs no quotes.
    dialect_.delimiter = header_.size() > 1 ? delimiter : '\0';
    head = std::move(rows);
  }
  if (header_number_ == 0) {
    refuse_param("column", "--column: none of the first {} rows is a header with \"{}\"; the table starts with: {}",
                 kHeadRows, column, first_line_of(body_));
  }
  const std::vector<std::size_t> columns = columns_named(header_, column);
  if (columns.size() > 1) {
    refuse_param("column", "--column: columns {} and {} are both named \"{}\"", columns[0] + 1, columns[1] + 1, column);
  }
  column_ = columns.front();
  dialect_.is_spaced =
      dialect_.delimiter != '\t' && header_number_ < std::ssize(head) && is_spaced(header_, head[header_number_]);
  title_rows_ = static_cast<int>(std::count_if(head.begin(), head.begin() + header_number_ - 1,
                                               [](const Cells& row) { return filled_cells(row) > 0; }));
  if (filled_cells(header_) > 1) return;
  for (const char delimiter : delimiters_) {
    for (const Cells& row : head_rows(body_, {delimiter, quote})) {
      if (filled_cells(row) < 2 || columns_named(row, column).empty()) continue;
      refuse_param("column", "--column: row {} may be a title, since a later row has \"{}\" too; remove one of the two",
                   header_number_, column);
    }
  }
}

void Table::check_rows() {
  RowReader reader(body_, dialect_);
  while (const std::optional<Cells> row = reader.next()) {
    if (reader.number() <= header_number_) continue;
    ++size_;
    if (filled_cells(*row) > 0 && (row->size() <= column_ || !is_filled((*row)[column_]))) ++rows_without_prompt_;
    if (row->size() > header_.size() && std::any_of(row->begin() + std::ssize(header_), row->end(), is_filled)) {
      refuse("row {} has {} cells, but the header has {}; a cell that holds the delimiter needs quotes around it",
             reader.number(), row->size(), header_.size());
    }
  }
  if (reader.is_malformed()) {
    refuse("row {}: a cell starts with a quote, but does not end with one; a quote inside it must be doubled",
           reader.number());
  }
}

std::optional<Table::Row> Table::next() {
  std::optional<Cells> cells = rows_ ? rows_->next() : std::nullopt;
  if (!cells) return std::nullopt;
  if (cells->empty()) return Row{};
  cells->resize(header_.size());
  // Files are joined with their headers, and their byte-order marks.
  if (cells->front().starts_with(kByteOrderMark)) cells->front().erase(0, kByteOrderMark.size());
  const std::string& prompt = (*cells)[column_];
  const bool is_header = header_.size() > 1 && *cells == header_;
  const bool is_empty_cells = header_.size() == 1 && prompt.find_first_not_of(delimiters_.front()) == std::string::npos;
  const bool is_request = is_filled(prompt) && !is_header && !is_empty_cells;
  return Row{.prompt = is_request ? with_plain_newlines(prompt) : "", .cells = join(*cells)};
}

std::string Table::head(const std::string& result_column) const {
  if (header_.empty()) return {};
  if (!columns_named(header_, result_column).empty()) {
    refuse_param("output_column", "the table has a column \"{}\" already; give --output-column another name",
                 result_column);
  }
  // Without the mark, Excel would no longer read the table as Unicode.
  std::string head(file_.had_mark ? kByteOrderMark : "");
  if (!delimiter_line_.empty()) head.append(delimiter_line_).append(line_ending_);
  return head + join(header_) + text_cell(result_column) + line_ending_;
}

std::string Table::join(const Cells& cells) const {
  const std::string delimiter(1, dialect_.delimiter != '\0' ? dialect_.delimiter : delimiters_.front());
  std::string row;
  for (const std::string& cell : cells) row += format_cell(cell, delimiter) + delimiter;
  return row;
}

std::string text_cell(std::string_view text) {
  const std::size_t start = text.find_first_not_of(kCellSpace);
  const bool is_formula = start != std::string_view::npos && start == text.find_first_of("=+-@");
  // A spreadsheet may split the row at another delimiter than its own.
  return format_cell(fmt::format("{}{}", is_formula ? "'" : "", text), kDelimiters);
}

}  // namespace unspool::cli
