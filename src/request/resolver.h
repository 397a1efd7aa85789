#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "prompt/cursor_prompt.h"
#include "request/settings.h"
#include "tokenizer/tokenizer.h"

namespace unspool {

class PromptEncoder;

/// The ids of text that requests may repeat, so that it is tokenized once.
struct SharedText {
  std::map<std::string, std::vector<TokenId>, std::less<>> bad_words;
  text::KnownPieces pieces;
};

/// Turns a Request into Settings: checks it, tokenizes its text, and fills in the model's defaults. It holds no
/// weights, and any number of threads may use it at once.
struct RequestResolver {
  std::optional<text::Tokenizer> tokenizer;
  ModelDefaults defaults;
  ModelLimits limits;
  /// Null without a tokenizer.
  std::shared_ptr<const PromptEncoder> prompts;
  std::shared_ptr<const text::ChatTemplate> chat;

  /// All throw InputError, naming the field. The first leaves out all that concerns the output.
  EncodedRequest encode(const Request& request, text::KnownPieces* known = nullptr) const;
  Settings settings_for(const Request& request) const;
  Settings settings_for(const Request& request, SharedText& shared) const;
};

}  // namespace unspool
