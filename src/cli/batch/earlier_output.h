#pragma once

#include <cstddef>
#include <cstdint>
#include <fstream>
#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "cli/arguments.h"
#include "cli/batch/prompt_file.h"
#include "cli/batch/result_format.h"

namespace unspool::cli {

/// What an interrupted run wrote for one entry of the input.
struct EarlierLine {
  std::string text;
  std::size_t offset = 0;
  /// False for a last line that the interruption cut short.
  bool is_whole = true;
  /// Whether the request has to run again: to finish the line, to learn whether it failed, or as a spot check.
  bool runs_again = true;
  bool may_be_failure = false;
  std::optional<std::uint64_t> seed;
};

/// The output file as --resume finds it. It is a job's only state: since a request always gives the same bits, running
/// a few again shows whether the file belongs to this model, input and flags. Every misfit is an InputError.
class EarlierOutput {
 public:
  /// Empty without --resume.
  EarlierOutput(const Arguments& arguments, const PromptFile& input, const ResultFormat& format);

  /// Whether no line is left to take.
  bool is_empty() const { return whole_lines_left_ == 0 && !has_cut_line_; }
  /// How many bytes the whole lines take.
  std::size_t whole_bytes() const { return whole_bytes_; }

  /// To be called for each entry in turn.
  std::optional<EarlierLine> take(const Entry& entry);
  /// Whether the entry's new record shows that the earlier one is another job's. `is_random` says that it was sampled
  /// with a new seed.
  bool contradicts(const EarlierLine& earlier, const Entry& entry, std::string_view record, bool is_random) const;
  /// Refuses a record that does.
  void compare(const EarlierLine& earlier, const Entry& entry, std::string_view record, bool is_random);
  /// To be called once all lines are compared, before anything is written.
  void expect_own() const;
  /// To be called at the end of the input.
  void expect_end() const;

  /// Notes the result of a line that had failed.
  void fill_in(const EarlierLine& earlier, std::string record);
  /// Puts those results in their places, in a copy that then replaces the file. To be called after the last write.
  void write_filled_lines();

 private:
  struct Filled {
    std::size_t earlier_bytes = 0;
    std::string record;
  };

  void measure();
  void skip_head();
  std::string read_record();
  void check_shape(const EarlierLine& line, const Entry& entry) const;
  bool is_spot_check();
  [[noreturn]] void refuse_resume(std::string_view reason) const;

  std::string path_;
  const PromptFile& input_;
  const ResultFormat& format_;
  bool compares_;
  std::ifstream file_;
  std::size_t whole_bytes_ = 0;
  std::size_t read_bytes_ = 0;
  /// By their offsets.
  std::map<std::size_t, Filled> filled_;
  std::int64_t whole_lines_left_ = 0;
  bool has_cut_line_ = false;
  std::uint64_t results_ = 0;
  /// Any text passes for a plain line of an unknown seed, so another line has to show whose file this is.
  bool has_unchecked_line_ = false;
  bool has_checked_line_ = false;
};

}  // namespace unspool::cli
