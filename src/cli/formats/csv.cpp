#include "cli/formats/csv.h"

#include <algorithm>
#include <new>
#include <utility>

namespace unspool::cli {
namespace {

constexpr unsigned char kLenientCsv = CSV_REPALL_NL;
constexpr unsigned char kStrictCsv = kLenientCsv | CSV_STRICT | CSV_STRICT_FINI;

}  // namespace

RowReader::RowReader(std::string_view text, Dialect dialect) : rest_(text) {
  csv_init(&parser_, kStrictCsv);
  csv_set_delim(&parser_, dialect.delimiter);
  csv_set_quote(&parser_, dialect.quote);
  if (!dialect.is_spaced) csv_set_space_func(&parser_, [](unsigned char) { return 0; });
  csv_set_blk_size(&parser_, std::size_t{64} << 10);
}

std::optional<Cells> RowReader::next() {
  if (rest_.empty() || is_malformed_) return std::nullopt;
  ++number_;
  while (!has_row_ && !is_malformed_) {
    if (rest_.empty()) {
      is_malformed_ = csv_fini(&parser_, add_cell, end_row, this) != 0;
      break;
    }
    const std::string_view line = rest_.substr(0, std::min(rest_.find_first_of("\r\n"), rest_.size() - 1) + 1);
    rest_.remove_prefix(line.size());
    is_malformed_ = !feed(line);
    // The parser would take the rest of this line ending for a blank line.
    if (has_row_ && line.ends_with('\r')) {
      const std::size_t after = rest_.find_first_not_of('\r');
      if (after != std::string_view::npos && rest_[after] == '\n') rest_.remove_prefix(after + 1);
    }
  }
  has_row_ = false;
  if (is_malformed_) return std::nullopt;
  return std::exchange(cells_, {});
}

/// Only strict parsing notices a quoted cell that runs on. But it also stops at a quote inside a bare cell, as in
/// `5" disk`, which is harmless.
bool RowReader::feed(std::string_view bytes) {
  for (;;) {
    bytes.remove_prefix(csv_parse(&parser_, bytes.data(), bytes.size(), add_cell, end_row, this));
    if (bytes.empty()) return true;
    if (csv_error(&parser_) != CSV_EPARSE) throw std::bad_alloc();
    if (parser_.quoted != 0) return false;
    csv_set_opts(&parser_, kLenientCsv);
    bytes.remove_prefix(csv_parse(&parser_, bytes.data(), 1, add_cell, end_row, this));
    csv_set_opts(&parser_, kStrictCsv);
  }
}

void RowReader::add_cell(void* text, std::size_t size, void* reader) {
  static_cast<RowReader*>(reader)->cells_.emplace_back(std::string_view(static_cast<const char*>(text), size));
}

void RowReader::end_row(int /*ending*/, void* reader) { static_cast<RowReader*>(reader)->has_row_ = true; }

std::string format_cell(std::string_view text, std::string_view delimiters) {
  constexpr std::size_t kNone = std::string_view::npos;
  if (text.find_first_of("\"\r\n") == kNone && text.find_first_of(delimiters) == kNone) return std::string(text);
  std::string quoted(2 * text.size() + 2, '\0');
  quoted.resize(csv_write(quoted.data(), quoted.size(), text.data(), text.size()));
  return quoted;
}

}  // namespace unspool::cli
