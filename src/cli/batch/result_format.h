#pragma once

#include <string>
#include <string_view>

#include "cli/arguments.h"
#include "cli/batch/prompt_file.h"

namespace unspool::cli {

/// How a job writes its results: as plain lines, as JSON lines, or as the rows of its table. An entry's record is one
/// line, unless a table has it in quotes, and comes without its last LF.
class ResultFormat {
 public:
  /// Throws InputError where a table has no place for the results.
  ResultFormat(const Arguments& arguments, const PromptFile& input);

  bool is_json() const { return is_json_; }
  bool is_table() const { return is_table_; }
  /// What comes before the first record, in whole lines.
  const std::string& head() const { return head_; }

  bool has_record(const Entry& entry) const { return !is_json_ || !entry.is_blank(); }
  /// What the entry's record starts with, whatever its result.
  std::string start(const Entry& entry) const;
  std::string result(const Entry& entry, const Request& request, const Result& result, bool has_tokenizer) const;
  /// For JSON. `members` is all that follows the index and the id, without braces.
  std::string object(const Entry& entry, std::string_view members) const;
  std::string failure(const Entry& entry, const Error& error) const;
  std::string blank(const Entry& entry) const;
  /// Only JSON tells a failure from an empty result.
  bool may_be_failure(const Entry& entry, std::string_view record) const;

 private:
  std::string with_id(const Entry& entry, std::string json) const;

  bool is_json_;
  bool is_table_;
  std::string head_;
  /// The CR of a table's CRLF.
  std::string record_end_;
};

}  // namespace unspool::cli
