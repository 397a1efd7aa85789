#include "unspool/tokenizer.h"

#include "base/fail.h"
#include "engine/load/model_files.h"

namespace unspool {

struct Tokenizer::Impl {
  text::Tokenizer tokenizer;
  RequestResolver resolver;
};

Tokenizer::Tokenizer(std::string_view model, const Callbacks& callbacks) : Tokenizer(model, callbacks, {}) {}

Tokenizer::Tokenizer(std::string_view model, const Callbacks& callbacks, std::string_view fim_template,
                     std::string_view chat_template)
    : Tokenizer(open_tokenizer(model, {.callbacks = callbacks,
                                       .fim_template = std::string(fim_template),
                                       .chat_template = std::string(chat_template)})) {}

Tokenizer::Tokenizer(const RequestResolver& loaded) {
  if (!loaded.tokenizer) refuse("the model has no tokenizer that unspool reads");
  impl_ = std::make_shared<const Impl>(Impl{*loaded.tokenizer, loaded});
}

std::vector<TokenId> Tokenizer::encode_prompt(const Request& request) const {
  return impl_->resolver.encode(request).prompt;
}

std::vector<TokenId> Tokenizer::encode(std::string_view text, bool add_special_tokens) const {
  return impl_->tokenizer.encode(text, {.add_special_tokens = add_special_tokens});
}

std::string Tokenizer::decode(std::span<const TokenId> ids, bool skip_special_tokens) const {
  return impl_->tokenizer.decode(ids, !skip_special_tokens);
}

std::string Tokenizer::token_bytes(TokenId id) const { return impl_->tokenizer.token_bytes(id); }

bool Tokenizer::is_special(TokenId id) const { return impl_->tokenizer.is_special(id); }

std::string Tokenizer::special_token(std::string_view name) const {
  for (const auto& [key, text] : impl_->tokenizer.named_tokens()) {
    if (key == name) return text;
  }
  return {};
}

std::string Tokenizer::chat_template() const { return std::string(impl_->resolver.chat->source()); }

}  // namespace unspool
