#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string_view>

#include "checkpoint/hub/hub.h"
#include "models/model.h"
#include "request/settings.h"
#include "tokenizer/tokenizer.h"
#include "unspool/engine.h"

namespace unspool {

/// The local path of a folder or a hub name, downloaded if need be.
std::filesystem::path locate_model(std::string_view model, hub::Files files, const Callbacks& callbacks);

class PromptEncoder;

/// All that it takes to understand a request. It holds no weights.
struct Interpreter {
  std::optional<text::Tokenizer> tokenizer;
  ModelDefaults defaults;
  ModelLimits limits;
  /// Null without a tokenizer.
  std::shared_ptr<const PromptEncoder> prompts;

  /// Both throw InputError, naming the field. The first leaves out all that concerns the output.
  EncodedRequest encode(const Request& request) const;
  Settings settings_for(const Request& request) const;
};

struct ModelFiles {
  Model model;
  Interpreter interpreter;
};

/// Reads the tokenizer alone, and so sets no limit on the context.
Interpreter open_tokenizer(std::string_view name, const EngineOptions& options);

/// Reads everything but the weights' values.
ModelFiles open_model(std::string_view name, const EngineOptions& options);

}  // namespace unspool
