#pragma once

#include <termios.h>

#include <memory>
#include <optional>
#include <string>

struct editline;
struct historyW;

namespace unspool::cli {

/// Reads lines from the terminal on standard input, through libedit. Its history is never written to a file.
class LineEditor {
 public:
  LineEditor();
  LineEditor(const LineEditor&) = delete;
  LineEditor& operator=(const LineEditor&) = delete;

  /// Nothing after Ctrl-D. Ctrl-C clears the line. Pasted text and Alt-Enter give several lines at once.
  std::optional<std::string> read();
  /// For a process that ends while it reads. Any thread may call it.
  void restore_terminal() const;

 private:
  termios settings_{};
  std::unique_ptr<historyW, void (*)(historyW*)> history_;
  std::unique_ptr<editline, void (*)(editline*)> editor_;
};

}  // namespace unspool::cli
