#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "decoding/beam/beam_search.h"
#include "decoding/beam/beam_stops.h"
#include "decoding/constraint/constraint.h"
#include "decoding/reply/reply_parser.h"
#include "decoding/stop_matcher.h"
#include "engine/channel.h"
#include "request/settings.h"
#include "tokenizer/tokenizer.h"

namespace unspool {

/// A request as the step loop sees it: turns chosen tokens into text, and says when a choice has ended.
class Job {
 public:
  Job(Settings settings, const std::optional<text::Tokenizer>& tokenizer, std::shared_ptr<Channel> channel,
      std::vector<Constraint> constraints = {});
  Job(const Job&) = delete;
  Job& operator=(const Job&) = delete;

  const Settings& settings() const { return settings_; }
  Channel& channel() const { return *channel_; }
  /// Only for a request with beams.
  const BeamSearch& search() const { return *search_; }

  /// Null for a request without one.
  Constraint* constraint(int choice) { return constraints_.empty() ? nullptr : &constraints_[choice]; }

  /// Whether the choice's next pick depends on a token that this job has yet to accept.
  bool awaits_host(int choice) const { return writers_[choice].healed < settings_.healing.bytes.size(); }
  /// Chooses the token at `position` of a choice. The caller sets the offset and the slot. After the first token, a
  /// constraint's mask is left for later.
  Pick pick(int choice, int position) const;

  /// Returns whether a step's results can be used, and otherwise fails the request.
  bool check(int choice, std::span<const Choice> results);
  /// Takes the next scores of an echoed prompt. Returns whether the request goes on.
  bool accept_scores(std::span<const Choice> scores);
  /// Takes a choice's next token. Returns whether that choice goes on.
  bool accept_token(int choice, const Choice& token) { return write(choice, token, false); }
  /// Takes a step of the search, one choice for each span. Returns whether the search goes on.
  bool accept_candidates(std::span<const Choice> choices);

 private:
  struct Writer {
    std::optional<text::StreamDecoder> decoder;
    StopMatcher stops;
    /// For a chat that may reason or call tools. It looks for the stop strings itself.
    std::optional<ReplyParser> parser;
    int length = 0;
    /// How many of the bytes that were taken back from the prompt it has written again.
    std::size_t healed = 0;
  };

  /// The text that a token adds after the cursor.
  std::string decode(Writer& writer, text::StreamDecoder& decoder, TokenId token) const;
  /// Both take a token, unless it is an end token, and say why the choice ends if it does. Without a parser they are
  /// one.
  FinishReason add_text(Writer& writer, std::optional<TokenId> token, bool is_last, ReplyDelta& delta) const;
  FinishReason add_reply(Writer& writer, std::optional<TokenId> token, bool is_last, ReplyDelta& delta) const;
  bool write(int choice, const Choice& token, bool ends_beam);
  void write_finished_beams();
  void fail_without_tokens();

  Settings settings_;
  std::shared_ptr<Channel> channel_;
  std::optional<text::Tokenizer> tokenizer_;
  std::vector<Writer> writers_;
  /// One for each choice, or none.
  std::vector<Constraint> constraints_;
  std::unique_ptr<BeamSearch> search_;
  std::optional<BeamStops> beam_stops_;
  int unscored_;
  int unfinished_;
};

}  // namespace unspool
