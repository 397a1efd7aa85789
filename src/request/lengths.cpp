// How long a request's prompt and output are, and which tokens are forced at the output's ends.

#include <algorithm>

#include "base/fail.h"
#include "request/precedence.h"

namespace unspool {
namespace {

constexpr int kDefaultMaxTokens = 128;

/// The model's max_length, where nothing overrides it.
std::optional<int> length_limit(const Precedence& given) {
  return given.request.max_tokens || given.defaults.fields.max_tokens ? std::nullopt : given.defaults.max_length;
}

int max_tokens_of(const Precedence& given, int prompt_length) {
  const std::optional<int> limit = length_limit(given);
  if (!limit) return given.value(&Request::max_tokens, kDefaultMaxTokens);
  if (*limit <= prompt_length) {
    refuse_param("max_tokens", "the prompt has {} tokens, but {} sets max_length to {}; set max_tokens to override it",
                 prompt_length, given.defaults.origin, *limit);
  }
  return *limit - prompt_length;
}

int most_prompt_tokens(const Precedence& given) {
  return std::min(given.request.max_prompt_tokens.value_or(given.limits.context), given.limits.context);
}

/// For the prompt and the output together.
int room_of(const Precedence& given) {
  return std::clamp(length_limit(given).value_or(given.limits.context), 1, given.limits.context);
}

void cut_source(const Precedence& given, std::vector<TokenId>& source) {
  if (std::ssize(source) <= most_prompt_tokens(given)) return;
  const TokenId last = source.back();
  source.resize(most_prompt_tokens(given));
  if (std::ranges::count(given.defaults.end_tokens, last) > 0) source.back() = last;
}

// Cuts a prompt that leaves no room to generate. The output then gets what it asks for, up to half of the room.
void cut_prompt(const Precedence& given, std::vector<TokenId>& prompt) {
  const int room = room_of(given);
  const int output = std::min(given.value(&Request::max_tokens, kDefaultMaxTokens), room / 2);
  if (std::ssize(prompt) <= std::min(room - std::min(output, 1), most_prompt_tokens(given))) return;
  const int kept = std::min(room - output, most_prompt_tokens(given));
  const int head = kept > 1 && prompt.front() == given.defaults.begin_token ? 1 : 0;
  prompt.erase(prompt.begin() + head, prompt.end() - (kept - head));
}

void check_prompt(const std::vector<TokenId>& prompt, const ModelLimits& limits) {
  if (prompt.empty()) refuse_param("prompt", "the prompt is empty");
  if (std::ssize(prompt) > limits.context) {
    refuse_param("prompt", "the prompt has {} tokens, but the context holds {}", prompt.size(), limits.context);
  }
  for (const TokenId id : prompt) {
    if (id < 0 || id >= limits.prompt_vocabulary) {
      refuse_param("prompt", "the prompt has token id {}, but the model's ids are 0 to {}", id,
                   limits.prompt_vocabulary - 1);
    }
  }
}

TokenId start_token_of(const Precedence& given) {
  const std::optional<TokenId>& token = given.defaults.start_token;
  if (!token) {
    refuse_param("decoder_start_token_id", "{} sets neither decoder_start_token_id nor bos_token_id",
                 given.defaults.origin);
  }
  given.check_token("decoder_start_token_id", *token);
  return *token;
}

}  // namespace

std::optional<int> cursor_budget(const Request& request, const ModelDefaults& defaults, const ModelLimits& limits) {
  if (!request.truncate || limits.has_encoder) return std::nullopt;
  if (!request.suffix && request.files.empty() && !request.max_prompt_tokens) return std::nullopt;
  // Editors ask for far more tokens than a completion takes, so the output is promised only a quarter of the room.
  const Precedence given{request, defaults, limits};
  const int room = room_of(given);
  const int output = std::min(given.value(&Request::max_tokens, kDefaultMaxTokens), std::max(room / 4, 1));
  return std::min(room - output, most_prompt_tokens(given));
}

void resolve_lengths(const Precedence& given, std::vector<TokenId> prompt, Settings& settings) {
  const ModelLimits& limits = given.limits;
  const std::size_t whole = prompt.size();
  if (prompt.empty() && given.request.fill_cache && given.request.max_tokens == 0) return;
  if (given.request.truncate && !prompt.empty()) (limits.has_encoder ? cut_source : cut_prompt)(given, prompt);
  check_prompt(prompt, limits);
  if (std::ssize(prompt) > most_prompt_tokens(given)) {
    refuse_param("prompt", "the prompt has {} tokens, but max_prompt_tokens is {}; set truncate to trim it",
                 prompt.size(), most_prompt_tokens(given));
  }
  settings.truncated = static_cast<int>(whole - prompt.size());
  (limits.has_encoder ? settings.source : settings.prompt) = std::move(prompt);
  if (limits.has_encoder) settings.prompt = {start_token_of(given)};

  const int length = settings.prompt_length();
  const int max_tokens = max_tokens_of(given, length);
  if (given.request.min_tokens > max_tokens) {
    refuse_param("min_tokens", "min_tokens is {}, but max_tokens is {}", given.request.min_tokens.value_or(0),
                 max_tokens);
  }
  settings.max_length = length + std::min(max_tokens, limits.context - length);

  const auto force = [&](const char* name, const std::optional<TokenId>& token, int position) {
    if (!token || given.switched_off(name) || position < length || position >= settings.max_length) return;
    given.check_token(name, *token);
    settings.forced.push_back({.position = position, .token = *token});
  };
  force("forced_bos_token_id", given.defaults.forced_first, 1);
  // An output that the context cuts short has no last token to force.
  if (settings.max_length - length == max_tokens) {
    force("forced_eos_token_id", given.defaults.forced_last, settings.max_length - 1);
  }
}

}  // namespace unspool
