#pragma once

#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "unspool/callbacks.h"
#include "unspool/request.h"
#include "unspool/token.h"

namespace unspool {

struct RequestResolver;

/// A model's tokenizer, without its weights. Copies are cheap, and all calls are thread-safe.
class Tokenizer {
 public:
  /// `model` is a folder, a GGUF file or a hub name. Throws InputError where it has no usable tokenizer.
  explicit Tokenizer(std::string_view model, const Callbacks& callbacks = {});
  /// With EngineOptions::fim_template and chat_template, for encode_prompt().
  Tokenizer(std::string_view model, const Callbacks& callbacks, std::string_view fim_template,
            std::string_view chat_template = {});

  /// The ids that an engine feeds for this prompt. Throws InputError where the text is not UTF-8.
  /// Without `add_special_tokens` nothing goes around the text, such as a begin token.
  std::vector<TokenId> encode(std::string_view text, bool add_special_tokens = true) const;
  /// The same for a whole request: with its messages, or its suffix and files, trimmed to max_prompt_tokens, and
  /// without what healing takes back. Only an engine's tokenizer knows the context. Throws InputError, naming the
  /// field.
  std::vector<TokenId> encode_prompt(const Request& request) const;
  /// Valid UTF-8, by default without special tokens.
  std::string decode(std::span<const TokenId> ids, bool skip_special_tokens = true) const;
  /// What a token adds in the middle of a text, which may be part of a UTF-8 character. A special token gives its name,
  /// such as "<|endoftext|>", and an id without a token gives nothing.
  std::string token_bytes(TokenId id) const;
  /// Whether decode() leaves the token out.
  bool is_special(TokenId id) const;
  /// The text of the token that the model's files name so, as in "bos_token", "eos_token" or "pad_token", or nothing.
  std::string special_token(std::string_view name) const;
  /// The Jinja source, or nothing where the model has no template.
  std::string chat_template() const;

 private:
  friend class Engine;
  explicit Tokenizer(const RequestResolver& loaded);

  struct Impl;
  std::shared_ptr<const Impl> impl_;
};

}  // namespace unspool
