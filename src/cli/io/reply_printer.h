#pragma once

#include "cli/io/output.h"
#include "unspool/result.h"

namespace unspool::cli {

/// Shows one choice as it comes. Its text goes to the output, and its reasoning to standard error.
class ReplyPrinter {
 public:
  explicit ReplyPrinter(Output& output) : output_(output) {}

  void add(const Completion& delta);
  /// Adds the whole choice's calls, and ends the line.
  void finish(const Completion& whole);
  /// Ends a line that a failure has left open.
  void abandon();

 private:
  void end_reasoning();

  Output& output_;
  bool is_reasoning_ = false;
  bool line_is_open_ = false;
};

}  // namespace unspool::cli
