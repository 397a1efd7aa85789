#include "engine/job.h"

#include <algorithm>
#include <utility>

namespace unspool {

Job::Job(Settings settings, const std::optional<text::Tokenizer>& tokenizer, std::shared_ptr<Channel> channel)
    : settings_(std::move(settings)),
      channel_(std::move(channel)),
      unscored_(settings_.prompt_length() - 1),
      unfinished_(settings_.choices) {
  for (int i = 0; i < settings_.choices; ++i) {
    Writer& writer =
        writers_.emplace_back(Writer{.stops = StopMatcher(settings_.stop), .length = settings_.prompt_length()});
    if (tokenizer) writer.decoder.emplace(*tokenizer, settings_.prompt);
  }
}

bool Job::accept_scores(std::span<const Choice> scores) {
  channel_->add_prompt_scores(scores);
  unscored_ -= static_cast<int>(scores.size());
  if (unscored_ > 0 || settings_.generates()) return true;
  channel_->finish(FinishReason::kLength);
  return false;
}

bool Job::accept_token(int choice, const Choice& token) {
  Writer& writer = writers_[choice];
  const bool is_end = std::ranges::count(settings_.end_tokens, token.token) > 0;
  const bool is_last = ++writer.length == settings_.max_length || is_end;

  std::string text;
  if (writer.decoder) {
    if (!is_end) text = writer.stops.push(writer.decoder->push(token.token));
    if (is_last) {
      text += writer.stops.push(writer.decoder->flush());
      text += writer.stops.flush();
    }
  }
  const FinishReason reason = is_end || writer.stops.stopped() ? FinishReason::kStop
                              : is_last                        ? FinishReason::kLength
                                                               : FinishReason::kUnfinished;
  channel_->add_token(choice, token, text, reason);
  if (reason == FinishReason::kUnfinished) return true;
  if (--unfinished_ == 0) channel_->finish(reason);
  return false;
}

}  // namespace unspool
