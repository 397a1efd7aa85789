#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "request/settings.h"
#include "tokenizer/tokenizer.h"

namespace unspool {

class PromptEncoder;

/// The ids of the bad words that were met so far, so that requests which repeat one have it tokenized once.
using EncodedWords = std::map<std::string, std::vector<TokenId>, std::less<>>;

/// Turns a Request into Settings: checks it, tokenizes its text, and fills in the model's defaults. It holds no
/// weights, and any number of threads may use it at once.
struct RequestResolver {
  std::optional<text::Tokenizer> tokenizer;
  ModelDefaults defaults;
  ModelLimits limits;
  /// Null without a tokenizer.
  std::shared_ptr<const PromptEncoder> prompts;

  /// All throw InputError, naming the field. The first leaves out all that concerns the output.
  EncodedRequest encode(const Request& request) const;
  Settings settings_for(const Request& request) const;
  Settings settings_for(const Request& request, EncodedWords& words) const;
};

}  // namespace unspool
