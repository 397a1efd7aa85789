#pragma once

#include <memory>
#include <optional>

#include "request/settings.h"
#include "tokenizer/tokenizer.h"

namespace unspool {

class PromptEncoder;

/// Turns a Request into Settings: checks it, tokenizes its text, and fills in the model's defaults. It holds no
/// weights, and any number of threads may use it at once.
struct RequestResolver {
  std::optional<text::Tokenizer> tokenizer;
  ModelDefaults defaults;
  ModelLimits limits;
  /// Null without a tokenizer.
  std::shared_ptr<const PromptEncoder> prompts;

  /// Both throw InputError, naming the field. The first leaves out all that concerns the output.
  EncodedRequest encode(const Request& request) const;
  Settings settings_for(const Request& request) const;
};

}  // namespace unspool
