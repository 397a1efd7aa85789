#include "cli/io/line_reader.h"

#include <utility>

#include "cli/io/whole_text.h"

namespace unspool::cli {

bool LineReader::ready() {
  while (lines_.empty() && !ended_ && file_.is_readable()) read_more();
  return ended_ || !lines_.empty();
}

std::optional<Line> LineReader::next() {
  while (!ready()) read_more();
  if (lines_.empty()) return std::nullopt;
  Line line = std::move(lines_.front());
  lines_.pop_front();
  return line;
}

void LineReader::read_more() {
  const std::string bytes = file_.read();
  split(transcoder_.push(bytes));
  ended_ = bytes.empty();
  if (ended_ && (partial_.overlong || (!partial_.text.empty() && partial_.text != kByteOrderMark))) end_line();
}

void LineReader::split(std::string_view text) {
  if (!return_ends_line_ && text.find_first_of("\r\n") != std::string_view::npos) {
    return_ends_line_ = text.find('\n') == std::string_view::npos;
  }
  const bool return_ends_line = return_ends_line_.value_or(false);
  for (const char c : text) {
    const bool after_return = std::exchange(after_return_, c == '\r' && return_ends_line);
    if (c == '\n' && after_return) continue;
    if (c == '\n' || after_return_) {
      end_line();
    } else if (partial_.text.size() == kMaxLineBytes) {
      partial_ = {.overlong = true};
    } else if (!partial_.overlong) {
      partial_.text += c;
    }
  }
}

void LineReader::end_line() {
  std::string& text = partial_.text;
  text.erase(text.find_last_not_of('\r') + 1);
  // On any line, since files are joined with their marks.
  while (text.starts_with(kByteOrderMark)) text.erase(0, kByteOrderMark.size());
  lines_.push_back(std::exchange(partial_, {}));
}

}  // namespace unspool::cli
