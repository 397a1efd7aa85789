#include "unspool/tokenizer.h"

#include <utility>

#include "base/fail.h"
#include "engine/model_files.h"

namespace unspool {

struct Tokenizer::Impl {
  text::Tokenizer tokenizer;
};

Tokenizer::Tokenizer(std::string_view model, const Callbacks& callbacks) {
  const std::filesystem::path folder = locate_model(model, hub::Files::kTokenizer, callbacks);
  std::optional<text::Tokenizer> tokenizer = text::Tokenizer::from_folder(folder);
  if (!tokenizer) refuse("{} has no tokenizer.json, and no other tokenizer that unspool reads", folder.string());
  impl_ = std::make_shared<const Impl>(Impl{std::move(*tokenizer)});
}

Tokenizer::Tokenizer(const text::Tokenizer& loaded) : impl_(std::make_shared<const Impl>(Impl{loaded})) {}

std::vector<TokenId> Tokenizer::encode(std::string_view text) const { return impl_->tokenizer.encode(text); }

std::string Tokenizer::decode(std::span<const TokenId> ids) const { return impl_->tokenizer.decode(ids); }

std::string Tokenizer::token_bytes(TokenId id) const { return impl_->tokenizer.token_bytes(id); }

bool Tokenizer::is_special(TokenId id) const { return impl_->tokenizer.is_special(id); }

}  // namespace unspool
