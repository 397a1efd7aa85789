#include "cli/texts/text_run.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

namespace unspool::cli {
namespace {

/// One runs while the next waits in the engine, and the last one's results are written.
constexpr std::size_t kRoundsAtOnce = 3;
/// A round is about this many steps, at four bytes a token.
constexpr std::size_t kStepsInRound = 4;
constexpr std::size_t kMostRoundTexts = 2048;
/// The rest are only counted.
constexpr int kNamedCuts = 10;

}  // namespace

TextRun::TextRun(const Arguments& arguments, PromptFile& input, TextSink& sink, Engine& engine)
    : settings_(arguments.texts),
      input_(input),
      sink_(sink),
      engine_(engine),
      progress_(shows_progress() ? input.count() : 0, "lines") {}

ExitStatus TextRun::run() {
  for (;;) {
    while (rounds_.size() < kRoundsAtOnce && start_round()) {
    }
    if (rounds_.empty()) break;
    finish_round();
    progress_.show_progress();
  }
  sink_.finish();
  if (cut_texts_ > kNamedCuts) log_line(fmt::format("{} texts were cut in all", cut_texts_));
  progress_.log_text_summary();
  return status_;
}

std::optional<Entry> TextRun::next_entry(bool may_wait) {
  while (!held_) {
    if (!may_wait && !input_.ready()) return std::nullopt;
    held_ = input_.next();
    if (!held_) return std::nullopt;
    if (held_->is_blank() && (held_->cells.empty() || !sink_.takes_blank_lines())) held_.reset();
  }
  // Blank lines at the end of a file are no texts, so the others get their turn only once a text follows.
  const bool has_blank_line = sink_.takes_blank_lines() && input_.counts_blank_lines() && next_blank_ < held_->index;
  Entry entry = has_blank_line ? Entry{.index = next_blank_} : *std::exchange(held_, std::nullopt);
  next_blank_ = entry.index + 1;
  if (entry.is_blank()) entry.request.emplace().prompt = "";
  return entry;
}

bool TextRun::start_round() {
  const std::size_t most_bytes = kStepsInRound * 4 * engine_.info().chunk_tokens;
  TextRequest request = settings_;
  request.keeps_going = true;
  std::vector<Item> items;
  for (std::size_t bytes = 0; bytes < most_bytes && items.size() < kMostRoundTexts;) {
    std::optional<Entry> entry = next_entry(/*may_wait=*/items.empty() && rounds_.empty());
    if (!entry) break;
    const TextSink::Turn turn = sink_.take(*entry);
    if (turn != TextSink::Turn::kNew) progress_.add_kept_line();
    if (turn == TextSink::Turn::kKept) continue;
    bytes += entry->bytes + (request.query ? request.query->size() : 0);
    if (entry->request) request.texts.push_back(std::move(entry->request->prompt));
    items.push_back({std::move(*entry), turn == TextSink::Turn::kNew});
  }
  if (items.empty()) return false;
  rounds_.push_back({std::move(items), engine_.submit_texts(request)});
  return true;
}

void TextRun::finish_round() {
  Round round = std::move(rounds_.front());
  rounds_.pop_front();
  const Embeddings results = round.texts.take();
  std::size_t next = 0;
  for (const auto& [entry, is_new] : round.items) {
    TextResult result;
    int tokens = 0;
    try {
      if (entry.error) throw InputError(*entry.error);
      const TextOutcome& outcome = results.texts[next++];
      if (outcome.error) std::rethrow_exception(outcome.error);
      result = {results.row(next - 1), outcome.truncated_tokens};
      tokens = outcome.tokens;
    } catch (const Error& error) {
      result.error = input_.locate(error, entry.index);
      if (status_ != kFailure) status_ = dynamic_cast<const InputError*>(&error) != nullptr ? kBadInput : kFailure;
    }
    const bool is_news = sink_.add(entry, result);
    if (is_new) progress_.add_new_line();
    if (result.error) {
      input_.report(result.error->what());
      progress_.add_failure();
    } else if (is_news) {
      progress_.add_text(tokens);
      note_cut(entry, result.truncated_tokens);
    }
  }
  sink_.flush();
}

void TextRun::note_cut(const Entry& entry, int tokens) {
  if (tokens > 0 && ++cut_texts_ <= kNamedCuts)
    log_line(fmt::format("{}: {} tokens cut", input_.place_of(entry.index), tokens));
}

}  // namespace unspool::cli
