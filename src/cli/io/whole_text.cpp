#include "cli/io/whole_text.h"

#include <algorithm>

#include "base/fail.h"
#include "base/utf8.h"
#include "cli/io/transcoder.h"

namespace unspool::cli {

WholeText read_whole(const File& file, std::size_t most_bytes) {
  std::string text;
  Transcoder transcoder;
  for (bool ended = false; !ended;) {
    const std::string bytes = file.read();
    ended = bytes.empty();
    text += transcoder.push(bytes);
    if (const std::size_t nul = text.find('\0', text.size() - std::min(text.size(), 2 * bytes.size()));
        nul != std::string::npos) {
      refuse_param("input", "{}: line {} holds a NUL byte: the file is binary, or UTF-16 without a byte-order mark",
                   file.name(), line_at(text, nul));
    }
    if (text.size() > most_bytes) refuse_param("input", "{} is longer than {} MiB", file.name(), most_bytes >> 20);
  }
  if (const std::size_t valid = text::valid_prefix_size(text); valid < text.size()) {
    refuse_param("input", "{}: line {} is not valid UTF-8; save the file in that encoding", file.name(),
                 line_at(text, valid));
  }
  const bool had_mark = text.starts_with(kByteOrderMark);
  while (text.starts_with(kByteOrderMark)) text.erase(0, kByteOrderMark.size());
  return {.text = std::move(text), .had_mark = had_mark};
}

std::string with_plain_newlines(std::string_view text) {
  const bool return_ends_line = text.find('\n') == std::string_view::npos;
  std::string plain;
  for (const char c : text) {
    while (c == '\n' && plain.ends_with('\r')) plain.pop_back();
    plain += c == '\r' && return_ends_line ? '\n' : c;
  }
  return plain;
}

std::size_t line_at(std::string_view text, std::size_t offset) {
  return 1 + std::ranges::count(text.substr(0, offset), text.find('\n') == std::string_view::npos ? '\r' : '\n');
}

}  // namespace unspool::cli
