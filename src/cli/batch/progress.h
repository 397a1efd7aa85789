#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "cli/terminal/console.h"
#include "unspool/engine.h"
#include "unspool/result.h"

namespace unspool::cli {

/// The end of a summary line. Empty where nothing was drafted.
std::string draft_summary(const EngineStats& stats);

/// The counts of a run over a file, for its progress bar and its last line.
class Progress {
 public:
  /// `total` is 0 where it is unknown.
  Progress(std::int64_t total, std::string_view unit) : total_lines_(total), unit_(unit) {}

  void add_result(const Result& result);
  /// One that was embedded or scored.
  void add_text(int tokens);
  void add_failure() { ++failed_; }
  void add_new_line() { ++new_lines_; }
  /// One that an earlier run answered.
  void add_kept_line() { ++kept_lines_; }

  void show_progress() const;
  void log_summary(const EngineStats& stats) const;
  void log_text_summary() const;

 private:
  double tokens_per_second() const;

  std::int64_t total_lines_;
  std::string_view unit_;
  std::int64_t new_lines_ = 0, kept_lines_ = 0, completed_ = 0, failed_ = 0;
  std::size_t prompt_tokens_ = 0, generated_tokens_ = 0, text_tokens_ = 0;
  Clock::time_point started_ = Clock::now();
};

}  // namespace unspool::cli
