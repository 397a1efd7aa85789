#pragma once

#include <string>
#include <string_view>

#include "cli/file.h"

namespace unspool::cli {

/// Where results go. Nothing is buffered, so nothing is lost when the process ends.
class Output {
 public:
  /// Throws InputError where the path cannot be written, or is the file that `input` reads.
  explicit Output(const std::string& path, const File* input = nullptr);

  /// Empties an existing file. That waits for this call or the first write, so that a run which cannot start leaves
  /// earlier results alone.
  void start();

  /// Throws Error where the disk is full, and takes back the part of `text` that did fit. Where a pipe has closed, the
  /// process ends quietly by SIGPIPE.
  void write(std::string_view text);

 private:
  [[noreturn]] void fail_write(std::size_t written) const;

  File file_;
  bool is_terminal_;
  bool started_ = false;
};

}  // namespace unspool::cli
