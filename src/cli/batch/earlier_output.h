#pragma once

#include <cstddef>
#include <cstdint>
#include <fstream>
#include <optional>
#include <string>
#include <string_view>

#include "cli/arguments.h"
#include "cli/batch/prompt_file.h"

namespace unspool::cli {

/// What an interrupted run wrote for one line of the input.
struct EarlierLine {
  std::string text;
  /// False for a last line that the interruption cut short.
  bool is_whole = true;
  /// Whether the request has to run again: to finish the line, to learn whether it failed, or as a spot check.
  bool runs_again = true;
  std::optional<std::uint64_t> seed;
};

/// The output file as --resume finds it. It is a job's only state: since a request always gives the same bits, running
/// a few again shows whether the file belongs to this model, input and flags. Every misfit is an InputError.
class EarlierOutput {
 public:
  /// Empty without --resume.
  explicit EarlierOutput(const Arguments& arguments);

  /// Whether no line is left to take.
  bool is_empty() const { return whole_lines_left_ == 0 && !has_cut_line_; }
  /// How many bytes the whole lines take.
  std::size_t whole_bytes() const { return whole_bytes_; }

  /// To be called for each entry in turn.
  std::optional<EarlierLine> take(const Entry& entry);
  /// `is_random` says that `line` was sampled with a new seed.
  void compare(const EarlierLine& earlier, std::string_view line, bool is_random, std::int64_t index) const;
  /// To be called at the end of the input.
  void expect_end() const;

 private:
  void measure();
  void check_shape(const EarlierLine& line, std::int64_t index) const;
  bool is_spot_check();
  [[noreturn]] void refuse_resume(std::string_view reason) const;

  std::string path_;
  bool json_;
  bool compares_;
  std::ifstream file_;
  std::size_t whole_bytes_ = 0;
  std::int64_t whole_lines_left_ = 0;
  bool has_cut_line_ = false;
  std::uint64_t results_ = 0;
};

}  // namespace unspool::cli
