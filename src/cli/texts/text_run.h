#pragma once

#include <deque>
#include <optional>
#include <vector>

#include "cli/batch/progress.h"
#include "cli/texts/text_sink.h"

namespace unspool::cli {

/// Embeds or scores each text of a file, and gives the results to a sink in order. It holds only a few batches at once.
class TextRun {
 public:
  TextRun(const Arguments& arguments, PromptFile& input, TextSink& sink, Engine& engine);

  ExitStatus run();

 private:
  struct Item {
    Entry entry;
    bool is_new = true;
  };

  struct Round {
    std::vector<Item> items;
    /// For the items that have no error yet.
    PendingTexts texts;
  };

  /// Gives nothing at the end, and unless it `may_wait`, where a pipe has no line yet.
  std::optional<Entry> next_entry(bool may_wait);
  /// Returns whether there was anything to start.
  bool start_round();
  void finish_round();
  void note_cut(const Entry& entry, int tokens);

  const TextRequest& settings_;
  PromptFile& input_;
  TextSink& sink_;
  Engine& engine_;
  Progress progress_;
  std::deque<Round> rounds_;
  /// The entry that was read last, and the first of the blank lines before it that has not had its turn.
  std::optional<Entry> held_;
  std::int64_t next_blank_ = 0;
  std::int64_t cut_texts_ = 0;
  ExitStatus status_ = kDone;
};

}  // namespace unspool::cli
