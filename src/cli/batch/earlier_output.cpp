#include "cli/batch/earlier_output.h"

#include <algorithm>
#include <bit>
#include <cerrno>
#include <charconv>
#include <cstring>
#include <filesystem>
#include <iterator>

#include "base/fail.h"
#include "cli/io/replacement.h"
#include "cli/terminal/console.h"

namespace unspool::cli {
namespace {

/// This many of the last lines are checked, and of the others the 1st, 2nd, 4th, 8th and so on.
constexpr std::int64_t kLastLinesChecked = 4;
constexpr std::size_t kBlockBytes = std::size_t{64} << 10;

/// No string of a JSON line can hold these, since their quotes would be escaped. An id can, but it comes first,
/// and so can a call's arguments, which come among the choices.
constexpr std::string_view kSeedKey = R"(,"seed":)";
constexpr std::string_view kChoicesKey = R"(,"choices":)";
constexpr std::string_view kIdKey = R"("id":)";

std::size_t find_seed(std::string_view json, const Entry& entry) {
  const std::size_t after_id = entry.id.empty() ? 0 : json.find(kIdKey) + kIdKey.size() + entry.id.size();
  return json.substr(0, json.find(kChoicesKey, after_id)).find(kSeedKey, after_id);
}

std::optional<std::uint64_t> seed_in(std::string_view json, const Entry& entry) {
  const std::size_t key = find_seed(json, entry);
  if (key == std::string_view::npos) return std::nullopt;
  std::uint64_t seed = 0;
  std::from_chars(json.data() + key + kSeedKey.size(), json.data() + json.size(), seed);
  return seed;
}

bool agree_as_far_as_both_go(std::string_view a, std::string_view b) { return a.starts_with(b) || b.starts_with(a); }

std::string_view upgrade_step_for(const Request& request) {
  if (request.temperature || (request.top_p != 1 && request.top_k != 0)) return {};
  return ". If release 0.1.0 began this job, top_p 1 and top_k 0 asked for sampling: add --temperature 1, or that "
         "field to the lines that have them";
}

/// After a power cut, a file may end in zeros that were never written.
void drop_zeros(std::string& text) { text.erase(text.find_last_not_of('\0') + 1); }

}  // namespace

EarlierOutput::EarlierOutput(const Arguments& arguments, const PromptFile& input, const ResultFormat& format)
    : path_(arguments.output), input_(input), format_(format), compares_(arguments.resume == Resume::kChecked) {
  if (arguments.resume == Resume::kNo) return;
  file_.open(path_, std::ios::binary);
  if (!file_) refuse_param("resume", "cannot read {}: {}", path_, std::strerror(errno));
  measure();
  skip_head();
}

void EarlierOutput::measure() {
  std::string block(kBlockBytes, '\0');
  std::size_t size = 0;
  bool in_quotes = false;
  while (file_.read(block.data(), std::ssize(block)).gcount() > 0) {
    for (const char c : std::string_view(block.data(), file_.gcount())) {
      ++size;
      if (c == '"' && format_.is_table()) in_quotes = !in_quotes;
      if (c != '\n' || in_quotes) continue;
      ++whole_lines_left_;
      whole_bytes_ = size;
    }
  }
  has_cut_line_ = size > whole_bytes_;
  if (file_.bad()) fail("cannot read {}: {}", path_, std::strerror(errno));
  file_.clear();
  file_.seekg(0);
}

/// A head that was cut short counts as none.
void EarlierOutput::skip_head() {
  const std::string& head = format_.head();
  std::string found;
  while (found.size() < head.size() && !is_empty()) {
    const bool is_whole = whole_lines_left_ > 0;
    found += read_record() + (is_whole ? "\n" : "");
  }
  if (found == head) return;
  if (!head.starts_with(found)) refuse_resume("it does not start with the table's header and the results' column");
  whole_bytes_ = 0;
}

std::string EarlierOutput::read_record() {
  std::string record;
  if (whole_lines_left_ == 0) {
    has_cut_line_ = false;
    record.assign(std::istreambuf_iterator<char>(file_), {});
    drop_zeros(record);
    return record;
  }
  --whole_lines_left_;
  bool in_quotes = false;
  for (std::string line; std::getline(file_, line); record += '\n') {
    record += line;
    if (format_.is_table() && std::ranges::count(line, '"') % 2 == 1) in_quotes = !in_quotes;
    if (in_quotes) continue;
    read_bytes_ += record.size() + 1;
    return record;
  }
  fail("cannot read {} to its end", path_);
}

std::optional<EarlierLine> EarlierOutput::take(const Entry& entry) {
  if (is_empty() || !format_.has_record(entry)) return std::nullopt;
  EarlierLine line{.offset = read_bytes_, .is_whole = whole_lines_left_ > 0};
  line.text = read_record();
  if (line.is_whole) {
    line.may_be_failure = format_.may_be_failure(entry, line.text);
    line.runs_again = !entry.request || line.may_be_failure || is_spot_check();
    if (format_.is_json()) line.seed = seed_in(line.text, entry);
  }
  check_shape(line, entry);
  return line;
}

void EarlierOutput::check_shape(const EarlierLine& line, const Entry& entry) const {
  if (!format_.is_table() && line.text.find('\r') != std::string::npos) {
    refuse_resume("it holds carriage returns, so another program has saved it");
  }
  if (!format_.is_json() && !format_.is_table() &&
      line.text.starts_with(fmt::format(R"({{"index":{},)", entry.index))) {
    refuse_resume("it was written with --json");
  }
  const std::string start = format_.start(entry);
  if (line.is_whole ? line.text.starts_with(start) : agree_as_far_as_both_go(line.text, start)) return;
  refuse_resume(fmt::format("where the result of input {} belongs, it has no {}", input_.place_of(entry.index),
                            format_.is_table() ? "row with the same cells" : "line that starts with " + start));
}

bool EarlierOutput::is_spot_check() {
  ++results_;
  return compares_ && (std::has_single_bit(results_) || whole_lines_left_ < kLastLinesChecked);
}

bool EarlierOutput::contradicts(const EarlierLine& earlier, const Entry& entry, std::string_view record,
                                bool is_random) const {
  // A failure may have been mended since, or its error worded anew.
  if (!compares_ || (earlier.may_be_failure && !entry.is_blank())) return false;
  if (!is_random) return earlier.is_whole ? record != earlier.text : !record.starts_with(earlier.text);
  if (!format_.is_json()) return false;
  // A whole line would have lent its seed, had it been sampled.
  return earlier.is_whole || !agree_as_far_as_both_go(earlier.text, record.substr(0, find_seed(record, entry) + 1));
}

void EarlierOutput::compare(const EarlierLine& earlier, const Entry& entry, std::string_view record, bool is_random) {
  if (contradicts(earlier, entry, record, is_random)) {
    refuse_resume(fmt::format(
        "input {} now gives another result, so the model, input, flags or device differ, or the file was edited "
        "(--resume-unchecked goes on regardless){}",
        input_.place_of(entry.index), entry.request && !is_random ? upgrade_step_for(*entry.request) : ""));
  }
  if (earlier.text.empty() || earlier.may_be_failure || !compares_) return;
  const bool is_plain = !format_.is_json() && !format_.is_table();
  if (is_random && is_plain) has_unchecked_line_ = true;
  if (!is_random && earlier.is_whole) has_checked_line_ = true;
}

void EarlierOutput::expect_own() const {
  if (!has_unchecked_line_ || has_checked_line_) return;
  refuse_resume(
      "nothing shows that it is this job's, since samples can be checked only with --seed or --json "
      "(--resume-unchecked goes on regardless)");
}

void EarlierOutput::expect_end() const {
  if (!is_empty()) refuse_resume("it has more results than the input has lines");
  expect_own();
}

void EarlierOutput::fill_in(const EarlierLine& earlier, std::string record) {
  filled_[earlier.offset] = {.earlier_bytes = earlier.text.size(), .record = std::move(record)};
}

void EarlierOutput::write_filled_lines() {
  if (filled_.empty()) return;
  Replacement copy(path_);
  file_.clear();
  file_.seekg(0);
  std::size_t offset = 0;
  const auto copy_up_to = [&](std::size_t end) {
    for (std::string block; offset < end; offset += block.size()) {
      block.resize(std::min(end - offset, kBlockBytes));
      if (!file_.read(block.data(), std::ssize(block))) fail("cannot read {} to its end", path_);
      copy.write(block);
    }
  };
  for (const auto& [start, filled] : filled_) {
    copy_up_to(start);
    copy.write(filled.record);
    offset += filled.earlier_bytes;
    file_.seekg(static_cast<std::streamoff>(offset));
  }
  copy_up_to(std::filesystem::file_size(path_));
  copy.commit();
  log_line(fmt::format("{} lines that had no result are filled in", filled_.size()));
}

void EarlierOutput::refuse_resume(std::string_view reason) const {
  refuse_param("resume", "cannot resume {}, which is left as it was: {}", path_, reason);
}

}  // namespace unspool::cli
