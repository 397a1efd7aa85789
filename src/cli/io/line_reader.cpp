#include "cli/io/line_reader.h"

#include <fmt/core.h>
#include <poll.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <utility>

#include "base/fail.h"

namespace unspool::cli {
namespace {

constexpr std::size_t kReadBytes = std::size_t{64} << 10;
constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";

}  // namespace

bool LineReader::ready() {
  while (lines_.empty() && !ended_ && readable(0)) read_more();
  return ended_ || !lines_.empty();
}

std::optional<Line> LineReader::next() {
  while (!ready()) readable(-1);
  if (lines_.empty()) return std::nullopt;
  Line line = std::move(lines_.front());
  lines_.pop_front();
  return line;
}

bool LineReader::readable(int timeout_ms) const {
  pollfd request{.fd = file_.descriptor(), .events = POLLIN};
  return poll(&request, 1, timeout_ms) > 0;
}

void LineReader::read_more() {
  std::string bytes(kReadBytes, '\0');
  const ssize_t count = read(file_.descriptor(), bytes.data(), bytes.size());
  if (count < 0) {
    if (errno == EINTR || errno == EAGAIN) return;
    fail("cannot read {}: {}", file_.name(), std::strerror(errno));
  }
  bytes.resize(count);
  split(transcoder_.push(bytes));
  ended_ = count == 0;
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
