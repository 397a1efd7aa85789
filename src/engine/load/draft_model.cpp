#include "engine/load/draft_model.h"

#include <algorithm>
#include <cstdlib>

#include "base/fail.h"

namespace unspool {
namespace {

/// Empty for an added token. A chat model and its base, or a family's later members, name and count those differently.
std::string ordinary_token(const text::Tokenizer& tokenizer, TokenId id) {
  const bool is_ordinary = static_cast<std::size_t>(id) < tokenizer.id_count() && !tokenizer.is_added(id);
  return is_ordinary ? tokenizer.token_bytes(id) : "";
}

void check_same_tokens(const text::Tokenizer& draft, const text::Tokenizer& target) {
  const auto count = static_cast<TokenId>(std::max(draft.id_count(), target.id_count()));
  for (TokenId id = 0; id < count; ++id) {
    if (ordinary_token(draft, id) == ordinary_token(target, id)) continue;
    // One file may hold a token in its vocabulary that another adds.
    const bool is_in_both = static_cast<std::size_t>(id) < std::min(draft.id_count(), target.id_count());
    if (is_in_both && draft.token_bytes(id) == target.token_bytes(id)) continue;
    refuse("its vocabulary is not the model's: they have {} and {} tokens, and first differ at id {}", draft.id_count(),
           target.id_count(), id);
  }
}

void check_vocabulary(const RequestResolver& draft, const RequestResolver& target) {
  if (draft.tokenizer && target.tokenizer) return check_same_tokens(*draft.tokenizer, *target.tokenizer);
  // Padding adds no more than this share.
  constexpr int kPaddingShare = 64;
  const int own = draft.limits.vocabulary;
  const int wanted = target.limits.vocabulary;
  if (std::abs(own - wanted) > std::max(own, wanted) / kPaddingShare) {
    refuse("its vocabulary is not the model's: they have {} and {} tokens", own, wanted);
  }
}

void check_encoder(const ModelLimits& draft, const ModelLimits& target) {
  if (draft.has_encoder != target.has_encoder) {
    refuse("it has {} encoder, and the model has {}", draft.has_encoder ? "an" : "no",
           target.has_encoder ? "one" : "none");
  }
  if (draft.has_encoder && draft.prompt_vocabulary < target.prompt_vocabulary) {
    refuse("its encoder's vocabulary has {} tokens, but the model's has {}", draft.prompt_vocabulary,
           target.prompt_vocabulary);
  }
}

}  // namespace

void on_behalf_of_draft(const std::string& name, const std::function<void()>& work) {
  const auto message = [&](const Error& error) { return fmt::format("the draft model {}: {}", name, error.what()); };
  try {
    work();
  } catch (const InputError& error) {
    throw InputError(message(error), error.param() == "memory" ? "memory" : "draft");
  } catch (const Error& error) {
    throw Error(message(error));
  }
}

ModelFiles open_draft_model(const std::string& name, const ModelFiles& target, const EngineOptions& options) {
  std::optional<ModelFiles> files;
  on_behalf_of_draft(name, [&] {
    files = open_model(name, {.allow_random_weights = options.allow_random_weights, .callbacks = options.callbacks});
    check_vocabulary(files->resolver, target.resolver);
    check_encoder(files->resolver.limits, target.resolver.limits);
  });
  return std::move(*files);  // NOLINT(bugprone-unchecked-optional-access)
}

}  // namespace unspool
