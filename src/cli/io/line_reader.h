#pragma once

#include <cstddef>
#include <deque>
#include <optional>
#include <string>
#include <string_view>

#include "cli/io/file.h"
#include "cli/io/transcoder.h"

namespace unspool::cli {

inline constexpr std::size_t kMaxLineBytes = std::size_t{16} << 20;

struct Line {
  /// UTF-8 if the file is well formed, without a line ending or a byte-order mark.
  std::string text;
  /// Set, with `text` empty, for a line over kMaxLineBytes.
  bool overlong = false;
};

/// Reads a text file as any system saves it, in bounded memory.
class LineReader {
 public:
  explicit LineReader(const std::string& path) : file_(path, File::Mode::kRead) {}

  const File& file() const { return file_; }

  /// Whether next() would return at once. A pipe may keep it waiting.
  bool ready();
  bool at_end() const { return ended_ && lines_.empty(); }
  std::optional<Line> next();

 private:
  void read_more();
  void split(std::string_view text);
  void end_line();

  File file_;
  Transcoder transcoder_;
  std::deque<Line> lines_;
  Line partial_;
  /// Whether a carriage return alone ends a line: only in a file that starts with no other ending.
  std::optional<bool> return_ends_line_;
  bool after_return_ = false;
  bool ended_ = false;
};

}  // namespace unspool::cli
