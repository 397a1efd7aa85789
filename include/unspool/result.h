#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "unspool/chat.h"
#include "unspool/error.h"
#include "unspool/token.h"

namespace unspool {

enum class FinishReason {
  kUnfinished,
  kStop,    ///< An end token or a stop string.
  kLength,  ///< max_tokens, or the end of the context.
  kCancelled,
  kToolCalls,  ///< An end token, after one or more calls.
};

/// One of a request's `n` choices. Log-probabilities are the model's own, before temperature, penalties and
/// filters.
struct Completion {
  /// Valid UTF-8, without special tokens or a stop string. Empty for a model without a tokenizer.
  std::string text;
  /// With the end token, or the token that completed a stop string.
  std::vector<TokenId> token_ids;
  /// One for each token.
  std::vector<float> logprobs;
  /// The likeliest tokens at each position, where Request::logprobs is above 0.
  std::vector<std::vector<TokenLogprob>> top_logprobs;
  FinishReason finish_reason = FinishReason::kUnfinished;
  /// Set for a finished beam: transformers' sequence score, with the penalties and length_penalty in it.
  std::optional<float> beam_score;
  /// Of a chat's reply, whose answer is `text`.
  std::string reasoning = {};
  std::vector<ToolCall> tool_calls = {};
  /// The stop string that ended the choice, if one did.
  std::optional<std::string> stop_string = {};

  /// `beam_score`, or else the sum of `logprobs`.
  double score() const;
  bool operator==(const Completion&) const = default;
};

/// By the host's clock, from the call that submitted the request.
struct Timings {
  /// 0 where no token was generated. A beam search has made its first tokens then, but may not have settled any.
  double first_token_ms = 0;
  double total_ms = 0;
};

struct Result {
  /// For an encoder-decoder model, the source.
  std::vector<TokenId> prompt_token_ids;
  /// Under Request::echo, one for each token of the prompt after the first.
  std::vector<float> prompt_logprobs;
  std::vector<std::vector<TokenLogprob>> prompt_top_logprobs;
  std::vector<Completion> choices;
  /// Set where the request sampled.
  std::optional<std::uint64_t> seed;
  Timings timings;
  /// How many tokens Request::truncate cut from the prompt.
  int truncated_tokens = 0;
  /// How many of the prompt's tokens came from the prefix cache. Like the timings, it depends on what else ran.
  int cached_tokens = 0;
  /// The limit that stood in for Request::max_tokens, where that was unset and the context did not come first.
  std::optional<int> default_max_tokens;
  /// Whether the model forces its end token at the limit, so that a choice which is cut there finishes with kStop.
  bool forces_end = false;
};

struct Request;

/// One line of JSON, as `unspool generate --json` prints it, with the parts that `request` asked for.
std::string to_json(const Result& result, const Request& request, std::int64_t index);
std::string to_json(const Error& error, std::int64_t index);

}  // namespace unspool
