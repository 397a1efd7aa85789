#pragma once

#include <string>
#include <string_view>

#include "cli/io/file.h"

namespace unspool::cli {

/// Where results go. Nothing is buffered, so nothing is lost when the process ends.
class Output {
 public:
  /// Throws InputError where the path cannot be written, is the file that `input` reads, or is being written by
  /// another run.
  explicit Output(const std::string& path, const File* input = nullptr);

  /// Makes start() spare the file's first bytes.
  void keep(std::size_t bytes) { kept_bytes_ = static_cast<off_t>(bytes); }

  /// Empties an existing file. That waits for this call or the first write, so that a run which cannot start leaves
  /// earlier results alone.
  void start();

  /// Throws Error where the disk is full, and takes back the part of `text` that did fit. Where a pipe has closed, the
  /// process ends quietly by SIGPIPE.
  void write(std::string_view text);

 private:
  bool is_own_file() const { return !file_.is_standard() && file_.is_regular(); }
  [[noreturn]] void fail_write(std::size_t written) const;

  File file_;
  bool is_terminal_;
  bool started_ = false;
  off_t kept_bytes_ = 0;
};

}  // namespace unspool::cli
