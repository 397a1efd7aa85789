#include "cli/batch/earlier_output.h"

#include <algorithm>
#include <bit>
#include <cerrno>
#include <charconv>
#include <cstring>

#include "base/fail.h"

namespace unspool::cli {
namespace {

/// This many of the last lines are checked, and of the others the 1st, 2nd, 4th, 8th and so on.
constexpr std::int64_t kLastLinesChecked = 4;

/// No string of a JSON line can hold this, since its quotes would be escaped.
constexpr std::string_view kSeedKey = R"(,"seed":)";

std::string json_start(std::int64_t index) { return fmt::format(R"({{"index":{},)", index); }

std::optional<std::uint64_t> seed_in(std::string_view json) {
  const std::size_t key = json.find(kSeedKey);
  if (key == std::string_view::npos) return std::nullopt;
  std::uint64_t seed = 0;
  std::from_chars(json.data() + key + kSeedKey.size(), json.data() + json.size(), seed);
  return seed;
}

bool agree_as_far_as_both_go(std::string_view a, std::string_view b) { return a.starts_with(b) || b.starts_with(a); }

}  // namespace

EarlierOutput::EarlierOutput(const Arguments& arguments)
    : path_(arguments.output), json_(arguments.json), compares_(arguments.resume == Resume::kChecked) {
  if (arguments.resume == Resume::kNo) return;
  file_.open(path_, std::ios::binary);
  if (!file_) refuse_param("resume", "cannot read {}: {}", path_, std::strerror(errno));
  measure();
}

void EarlierOutput::measure() {
  std::string block(std::size_t{64} << 10, '\0');
  for (std::size_t start = 0; file_.read(block.data(), std::ssize(block)).gcount() > 0; start += block.size()) {
    const std::string_view text(block.data(), file_.gcount());
    whole_lines_left_ += std::ranges::count(text, '\n');
    has_cut_line_ = !text.ends_with('\n');
    if (const std::size_t last = text.rfind('\n'); last != std::string_view::npos) whole_bytes_ = start + last + 1;
  }
  if (file_.bad()) fail("cannot read {}: {}", path_, std::strerror(errno));
  file_.clear();
  file_.seekg(0);
}

std::optional<EarlierLine> EarlierOutput::take(const Entry& entry) {
  if (is_empty() || (json_ && entry.is_blank())) return std::nullopt;
  EarlierLine line{.is_whole = whole_lines_left_ > 0};
  if (!std::getline(file_, line.text)) fail("cannot read {} to its end", path_);
  if (line.is_whole) {
    --whole_lines_left_;
    const bool may_have_failed =
        json_ ? line.text.starts_with(json_start(entry.index) + R"("error")") : line.text.empty();
    line.runs_again = !entry.request || may_have_failed || is_spot_check();
    if (json_) line.seed = seed_in(line.text);
  } else {
    has_cut_line_ = false;
    // After a power cut, a file may end in zeros that were never written.
    line.text.erase(line.text.find_last_not_of('\0') + 1);
  }
  check_shape(line, entry.index);
  return line;
}

void EarlierOutput::check_shape(const EarlierLine& line, std::int64_t index) const {
  const std::string start = json_start(index);
  if (line.text.find('\r') != std::string::npos) {
    refuse_resume("it holds carriage returns, so another program has saved it");
  }
  if (!json_ && line.text.starts_with(start)) refuse_resume("it was written with --json");
  if (json_ && !(line.is_whole ? line.text.starts_with(start) : agree_as_far_as_both_go(line.text, start))) {
    refuse_resume(
        fmt::format("where the result of input line {} belongs, it has no line that starts with {}", index + 1, start));
  }
}

bool EarlierOutput::is_spot_check() {
  ++results_;
  return compares_ && (std::has_single_bit(results_) || whole_lines_left_ < kLastLinesChecked);
}

void EarlierOutput::compare(const EarlierLine& earlier, std::string_view line, bool is_random,
                            std::int64_t index) const {
  bool agrees = false;
  if (!is_random) {
    agrees = earlier.is_whole ? line == earlier.text : line.starts_with(earlier.text);
  } else if (json_) {
    // A whole line would have lent its seed, had it been sampled.
    agrees = !earlier.is_whole && agree_as_far_as_both_go(earlier.text, line.substr(0, line.find(kSeedKey) + 1));
  } else {
    agrees = true;
  }
  if (agrees || !compares_) return;
  refuse_resume(fmt::format(
      "input line {} now gives another result, so the model, input, flags or device differ, or the file was edited "
      "(--resume-unchecked goes on regardless)",
      index + 1));
}

void EarlierOutput::expect_end() const {
  if (!is_empty()) refuse_resume("it has more results than the input has lines");
}

void EarlierOutput::refuse_resume(std::string_view reason) const {
  refuse_param("resume", "cannot resume {}, which is left as it was: {}", path_, reason);
}

}  // namespace unspool::cli
