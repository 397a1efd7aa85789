#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "decoding/settings.h"
#include "decoding/stop_matcher.h"
#include "engine/channel.h"
#include "text/tokenizer.h"

namespace unspool {

/// A request as the step loop sees it: turns chosen tokens into text, and says when a choice has ended.
class Job {
 public:
  Job(Settings settings, const std::optional<text::Tokenizer>& tokenizer, std::shared_ptr<Channel> channel);
  Job(const Job&) = delete;
  Job& operator=(const Job&) = delete;

  const Settings& settings() const { return settings_; }
  Channel& channel() const { return *channel_; }

  /// Takes the next scores of an echoed prompt. Returns whether the request goes on.
  bool accept_scores(std::span<const Choice> scores);
  /// Takes a choice's next token. Returns whether that choice goes on.
  bool accept_token(int choice, const Choice& token);

 private:
  struct Writer {
    std::optional<text::StreamDecoder> decoder;
    StopMatcher stops;
    int length = 0;
  };

  Settings settings_;
  std::shared_ptr<Channel> channel_;
  std::vector<Writer> writers_;
  int unscored_;
  int unfinished_;
};

}  // namespace unspool
