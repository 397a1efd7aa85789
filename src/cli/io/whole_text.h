#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include "cli/io/file.h"

namespace unspool::cli {

inline constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";

struct WholeText {
  /// Valid UTF-8, without a NUL or a leading byte-order mark.
  std::string text;
  bool had_mark = false;
};

/// Reads a text file to its end. Throws InputError for one that is no Unicode text, or has more than `most_bytes`.
WholeText read_whole(const File& file, std::size_t most_bytes);

/// Ends every line with LF. A carriage return alone ends a line only in a text that has no other ending.
std::string with_plain_newlines(std::string_view text);

/// The number of the line that holds this offset, from 1.
std::size_t line_at(std::string_view text, std::size_t offset);

}  // namespace unspool::cli
