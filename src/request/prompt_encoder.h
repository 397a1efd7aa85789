#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string_view>

#include "prompt/cursor_prompt.h"
#include "prompt/token_index.h"
#include "request/settings.h"
#include "unspool/engine.h"

namespace unspool {

/// Turns the text of a request into the ids that the model is fed: lays out a suffix and files, trims, and takes back
/// what is to be healed. Any number of threads may use it at once.
class PromptEncoder {
 public:
  /// Throws InputError for a wrong EngineOptions::fim_template.
  PromptEncoder(text::Tokenizer tokenizer, const ModelDefaults& defaults, const ModelLimits& limits,
                const EngineOptions& options);

  /// Fills in the prompt, and all that follows from it. Throws InputError, naming the field.
  void encode(EncodedRequest& encoded, bool heals, std::optional<int> budget, text::KnownPieces* known) const;

 private:
  text::CursorPrompt write(const Request& request, std::optional<int> budget, text::KnownPieces* known) const;
  Healing heal(const Request& request, text::CursorPrompt& prompt) const;
  const TokenIndex& index() const;

  text::Tokenizer tokenizer_;
  text::FimTemplate layout_;
  int vocabulary_;
  std::vector<TokenId> end_tokens_;
  /// Stands for the start of a document, where nothing else comes before the cursor.
  std::optional<TokenId> start_token_;
  /// The begin token, where the model needs it and the tokenizer does not add it.
  std::optional<TokenId> missing_begin_;
  std::function<void(std::string_view)> on_log_;
  mutable std::once_flag logged_, indexed_;
  mutable std::unique_ptr<const TokenIndex> index_;
};

}  // namespace unspool
