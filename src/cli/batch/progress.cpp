#include "cli/batch/progress.h"

#include <fmt/format.h>

namespace unspool::cli {

std::string draft_summary(const EngineStats& stats) {
  if (stats.drafted_tokens == 0) return {};
  return fmt::format("; {} of {} drafted tokens accepted", stats.accepted_tokens, stats.drafted_tokens);
}

void Progress::add_result(const Result& result) {
  ++completed_;
  prompt_tokens_ += result.prompt_token_ids.size();
  for (const Completion& choice : result.choices) generated_tokens_ += choice.token_ids.size();
}

void Progress::add_text(int tokens) {
  ++completed_;
  text_tokens_ += tokens;
}

double Progress::tokens_per_second() const {
  return static_cast<double>(generated_tokens_ + text_tokens_) / seconds_since(started_);
}

void Progress::show_progress() const {
  if (!shows_progress()) return;
  const std::int64_t done = kept_lines_ + new_lines_;
  std::string caption = fmt::to_string(done);
  if (total_lines_ > 0) caption += fmt::format("/{}", total_lines_);
  caption += fmt::format(" {}, {:.0f} tokens/s", unit_, tokens_per_second());
  if (total_lines_ > 0 && new_lines_ > 0) {
    const double seconds_per_line = seconds_since(started_) / static_cast<double>(new_lines_);
    caption += fmt::format(", {:.0f} s left", seconds_per_line * static_cast<double>(total_lines_ - done));
  }
  draw_progress(total_lines_ > 0 ? static_cast<double>(done) / static_cast<double>(total_lines_) : -1, caption);
}

void Progress::log_summary(const EngineStats& stats) const {
  std::string line =
      fmt::format("{} done, {} failed; {} prompt tokens, {} generated in {:.2f} s, {:.1f} tokens/s", completed_,
                  failed_, prompt_tokens_, generated_tokens_, seconds_since(started_), tokens_per_second());
  if (kept_lines_ > 0) line += fmt::format("; {} earlier lines kept", kept_lines_);
  log_line(line + draft_summary(stats));
}

void Progress::log_text_summary() const {
  std::string line = fmt::format("{} done, {} failed; {} tokens in {:.2f} s, {:.0f} tokens/s", completed_, failed_,
                                 text_tokens_, seconds_since(started_), tokens_per_second());
  if (kept_lines_ > 0) line += fmt::format("; {} earlier lines kept", kept_lines_);
  log_line(line);
}

}  // namespace unspool::cli
