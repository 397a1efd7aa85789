#include "unspool/tokenizer.h"

#include "engine/model_files.h"

namespace unspool {

struct Tokenizer::Impl {
  text::Tokenizer tokenizer;
};

Tokenizer::Tokenizer(std::string_view model, const Callbacks& callbacks)
    : impl_(std::make_shared<const Impl>(Impl{
          text::Tokenizer::from_file(locate_model(model, hub::Files::kTokenizer, callbacks) / "tokenizer.json")})) {}

std::vector<TokenId> Tokenizer::encode(std::string_view text) const { return impl_->tokenizer.encode(text); }

std::string Tokenizer::decode(std::span<const TokenId> ids) const { return impl_->tokenizer.decode(ids); }

}  // namespace unspool
