#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "cli/io/file.h"

namespace unspool::cli {

/// Where results go. No result is buffered, so none is lost when the process ends. What a file holds is replaced only
/// by a result: a run that has none leaves it as it was.
class Output {
 public:
  /// Throws InputError where the path cannot be written, is the file that `input` reads, or is being written by
  /// another run.
  explicit Output(const std::string& path, const File* input = nullptr);

  /// Makes writing go on after the file's first bytes.
  void keep(std::size_t bytes) { kept_bytes_ = static_cast<off_t>(bytes); }
  /// Whether the next result would replace what the file holds.
  bool would_replace() const { return !started_ && is_own_file() && !file_.was_empty() && !kept_bytes_; }

  /// A text that is no result, such as an error or a header, waits for one where it would replace something.
  /// Throws Error where the disk is full, and takes back the part of `text` that did fit. Where a pipe has closed, the
  /// process ends quietly by SIGPIPE.
  void write(std::string_view text, bool is_result = true);
  /// Changes bytes that a regular file holds already.
  void overwrite(std::size_t offset, std::string_view bytes) const;
  bool is_own_file() const { return !file_.is_standard() && file_.is_regular(); }
  /// Says so, if the file was left as it was.
  void finish() const;

 private:
  void reserve(std::size_t bytes) const;
  void start();
  void put(std::string_view text);
  [[noreturn]] void fail_write(std::size_t written) const;

  File file_;
  bool is_terminal_;
  bool started_ = false;
  std::optional<off_t> kept_bytes_;
  std::string waiting_;
};

}  // namespace unspool::cli
