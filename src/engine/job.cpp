#include "engine/job.h"

#include <algorithm>
#include <utility>

#include "base/fail.h"

namespace unspool {
namespace {

Choice choice_of(const BeamToken& token) {
  return {.token = token.id, .logprob = token.logprob, .alternatives = token.alternatives};
}

}  // namespace

Job::Job(Settings settings, const std::optional<text::Tokenizer>& tokenizer, std::shared_ptr<Channel> channel,
         std::vector<Constraint> constraints)
    : settings_(std::move(settings)),
      channel_(std::move(channel)),
      tokenizer_(tokenizer),
      constraints_(std::move(constraints)),
      unscored_(settings_.prompt_length() - 1),
      unfinished_(settings_.choices) {
  // A decoder's output is a text of its own.
  const auto context =
      settings_.source.empty() ? std::span<const TokenId>(settings_.prompt) : std::span<const TokenId>();
  for (int i = 0; i < settings_.choices; ++i) {
    Writer& writer =
        writers_.emplace_back(Writer{.stops = StopMatcher(settings_.stop), .length = settings_.prompt_length()});
    if (!tokenizer) continue;
    if (settings_.reply) writer.parser.emplace(*settings_.reply, settings_.stop, i);
    text::StreamDecoder& decoder = writer.decoder.emplace(*tokenizer, context, settings_.shows_special_tokens);
    for (const TokenId token : settings_.healing.tokens) decoder.push(token);
  }
  if (!settings_.beams) return;
  search_ = std::make_unique<BeamSearch>(*settings_.beams, settings_.max_length - settings_.prompt_length(),
                                         settings_.end_tokens);
  if (tokenizer && !settings_.stop.empty()) {
    beam_stops_.emplace(*tokenizer, context, settings_.stop, settings_.shows_special_tokens);
  }
}

Pick Job::pick(int choice, int position) const {
  Pick pick = settings_.choose(choice, position);
  if (!constraints_.empty()) {
    pick.allowed_later = position > settings_.prompt_length();
    pick.allowed = pick.allowed_later ? nullptr : constraints_[choice].first_mask();
  } else if (awaits_host(choice)) {
    pick.allowed = settings_.healing.allowed[writers_[choice].healed];
  }
  return pick;
}

bool Job::check(int choice, std::span<const Choice> results) {
  if (!std::ranges::all_of(results, &Choice::finite)) {
    channel_->fail(std::make_exception_ptr(
        Error("the model's output is not finite: its weights are damaged, or its values overflow this dtype")));
    return false;
  }
  if (std::ranges::none_of(results, &Choice::blocked)) return true;
  const Constraint* const own = constraint(choice);
  // A text that is whole and cannot go on has ended, even where the rules allow no end token.
  if (own != nullptr && own->is_complete()) return true;
  if (const std::exception_ptr error = own != nullptr ? own->error() : nullptr) {
    channel_->fail(error);
  } else {
    fail_without_tokens();
  }
  return false;
}

bool Job::accept_scores(std::span<const Choice> scores) {
  channel_->add_prompt_scores(scores);
  unscored_ -= static_cast<int>(scores.size());
  if (unscored_ > 0 || settings_.generates()) return true;
  channel_->finish(FinishReason::kLength);
  return false;
}

bool Job::accept_candidates(std::span<const Choice> choices) {
  BeamSearch::StopTest stops;
  if (beam_stops_) stops = [&stops = *beam_stops_](const BeamCandidate& each) { return stops.ends(each); };
  if (search_->length() == 0) channel_->time_first_token();
  if (!search_->advance(choices, stops)) {
    write_finished_beams();
    return false;
  }
  if (beam_stops_) beam_stops_->follow(search_->beams());
  while (const BeamToken* token = search_->settle()) {
    for (int choice = 0; choice < settings_.choices; ++choice) write(choice, choice_of(*token), false);
  }
  return true;
}

void Job::write_finished_beams() {
  const std::vector<BeamSearch::Finished>& finished = search_->finished();
  if (finished.empty()) {
    fail_without_tokens();
  } else if (std::ssize(finished) < settings_.choices) {
    const std::string message = fmt::format("n is {}, but the vocabulary and the rules leave only {} to return",
                                            settings_.choices, finished.size());
    channel_->fail(std::make_exception_ptr(InputError(message, "n")));
  } else {
    for (int choice = 0; choice < settings_.choices; ++choice) {
      channel_->set_beam_score(choice, finished[choice].score);
      const std::vector<BeamToken> tokens = search_->tokens_of(finished[choice]);
      for (const BeamToken& token : tokens) {
        if (!write(choice, choice_of(token), &token == &tokens.back())) break;
      }
    }
  }
}

void Job::fail_without_tokens() {
  const bool bans_words = settings_.rules && !settings_.rules->bad_words.empty();
  const char* field = settings_.constraint                          ? settings_.constraint->field.c_str()
                      : settings_.allowed                           ? "allowed_token_ids"
                      : settings_.sampling.no_repeat_ngram_size > 0 ? "no_repeat_ngram_size"
                      : bans_words                                  ? "bad_words"
                                                                    : "min_tokens";
  const std::string message = fmt::format("{} and the other rules leave no token that may come next", field);
  channel_->fail(std::make_exception_ptr(InputError(message, field)));
}

// The decoder has seen the prompt up to the cursor, so it is given only what lies beyond.
std::string Job::decode(Writer& writer, text::StreamDecoder& decoder, TokenId token) const {
  const std::string_view rest = std::string_view(settings_.healing.bytes).substr(writer.healed);
  if (rest.empty() || !tokenizer_) return decoder.push(token);
  const std::string bytes = tokenizer_->token_bytes(token);
  if (!bytes.starts_with(rest) && !rest.starts_with(bytes)) {
    // Only a token that the model's settings force gets past the mask.
    writer.healed += rest.size();
    return decoder.push(token);
  }
  const std::size_t repeated = std::min(bytes.size(), rest.size());
  writer.healed += repeated;
  return decoder.push_bytes(std::string_view(bytes).substr(repeated));
}

FinishReason Job::add_text(Writer& writer, std::optional<TokenId> token, bool is_last, ReplyDelta& delta) const {
  if (writer.decoder && tokenizer_) {
    if (token) delta.text = push_token(writer.stops, *tokenizer_, *token, decode(writer, *writer.decoder, *token));
    if (is_last) {
      delta.text += writer.stops.push(writer.decoder->flush());
      delta.text += writer.stops.flush();
    }
  }
  delta.stop_string = writer.stops.found();
  if (!token || writer.stops.stopped()) return FinishReason::kStop;
  return is_last ? FinishReason::kLength : FinishReason::kUnfinished;
}

FinishReason Job::add_reply(Writer& writer, std::optional<TokenId> token, bool is_last, ReplyDelta& delta) const {
  if (!writer.parser || !writer.decoder || !tokenizer_) return add_text(writer, token, is_last, delta);
  ReplyParser& parser = *writer.parser;
  if (token && std::ranges::count(settings_.reply->markers, *token) > 0) {
    parser.push(writer.decoder->push_bytes(tokenizer_->token_bytes(*token)), delta);
  } else if (token) {
    const std::string piece = decode(writer, *writer.decoder, *token);
    if (piece.empty() && tokenizer_->is_special(*token)) parser.push_hidden(tokenizer_->token_bytes(*token), delta);
    parser.push(piece, delta);
  }
  if (is_last) {
    parser.push(writer.decoder->flush(), delta);
    parser.finish(delta);
  }
  if (parser.stopped()) return FinishReason::kStop;
  if (!is_last) return FinishReason::kUnfinished;
  // A client must never take a call that was cut for one that the model finished.
  if (token || parser.has_cut_call()) return FinishReason::kLength;
  return parser.calls() > 0 ? FinishReason::kToolCalls : FinishReason::kStop;
}

bool Job::write(int choice, const Choice& token, bool ends_beam) {
  Writer& writer = writers_[choice];
  const bool is_end = token.blocked || std::ranges::count(settings_.end_tokens, token.token) > 0;
  const bool is_last = ++writer.length == settings_.max_length || is_end || ends_beam;

  ReplyDelta delta;
  const std::optional<TokenId> shown = is_end ? std::nullopt : std::optional(token.token);
  const FinishReason reason = add_reply(writer, shown, is_last, delta);
  channel_->add_token(choice, token, delta, reason);
  if (reason == FinishReason::kUnfinished) {
    if (!constraints_.empty()) constraints_[choice].push(token.token);
    return true;
  }
  if (--unfinished_ == 0) channel_->finish(reason);
  return false;
}

}  // namespace unspool
