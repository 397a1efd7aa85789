// The biases and bans that a request and its model ask for, as a back end takes them.

#include <algorithm>
#include <functional>

#include "base/arithmetic.h"
#include "base/fail.h"
#include "base/printable.h"
#include "request/precedence.h"

namespace unspool {
namespace {

using TokenWords = std::vector<std::vector<TokenId>>;

// Most tokenizers spell a word otherwise after a space.
TokenWords spellings_of(const BadWord& word, const EncodedRequest& encoded) {
  if (const auto* ids = std::get_if<std::vector<TokenId>>(&word)) return {*ids};
  const auto& text = std::get<std::string>(word);
  TokenWords spellings{encoded.encode_word(text)};
  if (spellings.front().empty()) refuse_param("bad_words", "the bad word \"{}\" has no tokens", printable(text));
  if (text.starts_with(' ')) return spellings;
  spellings.push_back(encoded.encode_word(' ' + text));
  // Some put a space before every text. After a character that joins with nothing they do not.
  const std::string snowman = "\u2603";
  const std::vector<TokenId> before = encoded.encode_word(snowman);
  const std::vector<TokenId> both = encoded.encode_word(snowman + text);
  const auto [end_of_before, rest] = std::ranges::mismatch(before, both);
  if (end_of_before == before.end()) spellings.emplace_back(rest, both.end());
  return spellings;
}

TokenWords bad_words_of(const Precedence& given, const EncodedRequest& encoded) {
  TokenWords words;
  for (const BadWord& word : given.value(&Request::bad_words, {}, "bad_words")) {
    for (std::vector<TokenId>& ids : spellings_of(word, encoded)) {
      for (const TokenId id : ids) given.check_token("bad_words", id);
      // transformers passes over an end token in the model's list. A request that bans one means it.
      const bool is_end = ids.size() == 1 && std::ranges::count(given.defaults.end_tokens, ids.front()) > 0;
      if (!ids.empty() && (given.request.bad_words || !is_end)) words.push_back(std::move(ids));
    }
  }
  if (!given.switched_off("suppress_tokens")) {
    for (const TokenId id : given.defaults.suppress_tokens) {
      if (id >= 0 && id < given.limits.vocabulary) words.push_back({id});
    }
  }
  std::ranges::sort(words);
  words.erase(std::unique(words.begin(), words.end()), words.end());

  std::size_t tokens = 0;
  for (const std::vector<TokenId>& word : words) tokens += word.size();
  if (tokens > kMaxBadWordTokens) {
    refuse_param("bad_words", "bad_words and the model's suppress_tokens may hold {} tokens together, not {}",
                 kMaxBadWordTokens, tokens);
  }
  return words;
}

std::vector<TokenBias> biases_of(const Precedence& given) {
  std::vector<TokenBias> biases;
  for (const auto& [token, bias] : given.value(&Request::logit_bias, {})) {
    given.check_token("logit_bias", token);
    if (bias != 0) biases.push_back({.token = token, .bias = static_cast<float>(bias)});
  }
  return biases;
}

/// With the prompt, or 0 where it bans nothing.
int min_length_of(const Precedence& given, const Settings& settings) {
  const int prompt = settings.prompt_length();
  const int inherited = given.defaults.min_length > prompt ? given.defaults.min_length.value_or(0) - prompt : 0;
  const int tokens = given.value(&Request::min_tokens, given.switched_off("min_tokens") ? 0 : inherited, "min_tokens");
  return tokens == 0 || settings.end_tokens.empty() ? 0 : prompt + std::min(tokens, settings.max_length - prompt);
}

void restrict_tokens(const Precedence& given, std::span<const TokenId> ids, Settings& settings) {
  TokenMask allowed(ceil_div(given.limits.vocabulary, 32));
  for (const TokenId id : ids) {
    given.check_token("allowed_token_ids", id);
    allow(allowed, id);
  }
  // A pick has one mask, which is healing's while that lasts.
  for (std::shared_ptr<const TokenMask>& mask : settings.healing.allowed) {
    if (!mask) continue;
    TokenMask both = *mask;
    std::ranges::transform(both, allowed, both.begin(), std::bit_and());
    mask = std::make_shared<const TokenMask>(std::move(both));
  }
  settings.allowed = std::make_shared<const TokenMask>(std::move(allowed));
}

}  // namespace

void resolve_rules(const Precedence& given, const EncodedRequest& encoded, Settings& settings) {
  const Request& request = given.request;
  Rules rules{.biases = biases_of(given),
              .bad_words = bad_words_of(given, encoded),
              .min_length = min_length_of(given, settings)};
  if (rules.min_length > 0) rules.end_tokens = settings.end_tokens;
  if (request.top_p_reset_id) given.check_token("top_p_reset_id", *request.top_p_reset_id);
  if ((settings.beams || rules.min_length > 0) && settings.end_tokens.size() > kMaxEndTokens) {
    const char* field = settings.beams ? "num_beams" : "min_tokens";
    if (request.stop_token_ids && !request.stop_token_ids->empty()) {
      refuse_param("stop_token_ids", "{} works with up to {} end tokens, but with stop_token_ids there are {}", field,
                   kMaxEndTokens, settings.end_tokens.size());
    }
    refuse_param(field, "{} works with up to {} end tokens, but {} has {}", field, kMaxEndTokens, given.defaults.origin,
                 settings.end_tokens.size());
  }
  if (request.allowed_token_ids) restrict_tokens(given, *request.allowed_token_ids, settings);
  if (rules.biases.empty() && rules.bad_words.empty() && rules.min_length == 0) return;
  settings.rules = std::make_shared<const Rules>(std::move(rules));
}

}  // namespace unspool
