#include "request/resolver.h"

#include <algorithm>
#include <utility>

#include "base/fail.h"
#include "request/chat/chat_fields.h"
#include "request/chat/chat_prompt.h"
#include "request/checks.h"
#include "request/prompt_encoder.h"
#include "request/reply/resolve_reply.h"

namespace unspool {

EncodedRequest RequestResolver::encode(const Request& request, text::KnownPieces* known) const {
  check_request(request);
  check_chat_fields(request);
  const bool heals = check_cursor_fields(request, defaults, limits);
  EncodedRequest encoded{.request = request};
  if (!request.messages.empty()) {
    if (!chat) refuse_param("messages", "messages need text, but the model has no tokenizer");
    encode_chat(*chat, defaults, limits, encoded);
  } else if (prompts) {
    prompts->encode(encoded, heals, cursor_budget(request, defaults, limits), known);
    const auto count = [&](std::string_view text) { return static_cast<int>(tokenizer->encode(text).size()); };
    if (std::optional<std::string> text = cut_between_ends(encoded, defaults, limits, count)) {
      Request shorter = request;
      shorter.prompt = std::move(*text);
      EncodedRequest cut{.request = shorter};
      prompts->encode(cut, heals, cursor_budget(request, defaults, limits), known);
      encoded.truncated += static_cast<int>(std::ssize(encoded.prompt) - std::ssize(cut.prompt));
      encoded.truncated = std::max(encoded.truncated, 1);  // Trimming only estimates it.
      encoded.prompt = std::move(cut.prompt);
      encoded.healing = std::move(cut.healing);
    }
  } else if (const auto* ids = std::get_if<std::vector<TokenId>>(&request.prompt)) {
    encoded.prompt = *ids;
  } else {
    refuse_param("prompt", "the model has no tokenizer, so the prompt must be token ids");
  }
  return encoded;
}

Settings RequestResolver::settings_for(const Request& request) const {
  SharedText shared;
  return settings_for(request, shared);
}

Settings RequestResolver::settings_for(const Request& request, SharedText& shared) const {
  EncodedRequest encoded = encode(request, &shared.pieces);
  auto& words = shared.bad_words;
  encoded.encode_word = [&](std::string_view word) {
    if (!tokenizer) refuse_param("bad_words", "the model has no tokenizer, so bad_words must hold token ids");
    if (const auto known = words.find(word); known != words.end()) return known->second;
    return words.emplace(word, tokenizer->encode(word, {.add_special_tokens = false, .target = true})).first->second;
  };
  Settings settings = tokenizer ? resolve_chat_settings(std::move(encoded), *tokenizer, defaults, limits)
                                : resolve_settings(std::move(encoded), defaults, limits);
  constrain_answer(request, settings);
  if (!tokenizer && settings.constraint) {
    const std::string& field = settings.constraint->field;
    refuse_param(field, "{} needs text, but the model has no tokenizer", field);
  }
  if (!tokenizer && !settings.stop.empty()) refuse_param("stop", "stop needs text, but the model has no tokenizer");
  return settings;
}

}  // namespace unspool
