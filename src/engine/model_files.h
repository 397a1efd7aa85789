#pragma once

#include <filesystem>
#include <optional>
#include <string_view>

#include "checkpoint/hub/hub.h"
#include "decoding/settings.h"
#include "models/model.h"
#include "text/tokenizer.h"
#include "unspool/engine.h"

namespace unspool {

/// The local path of a folder or a hub name, downloaded if need be.
std::filesystem::path locate_model(std::string_view model, hub::Files files, const Callbacks& callbacks);

/// All that it takes to understand a request. It holds no weights.
struct Interpreter {
  std::optional<text::Tokenizer> tokenizer;
  ModelDefaults defaults;
  ModelLimits limits;

  /// Throws InputError, naming the field.
  Settings settings_for(const Request& request) const;
};

struct ModelFiles {
  Model model;
  Interpreter interpreter;
};

/// Reads everything but the weights' values.
ModelFiles open_model(std::string_view name, const EngineOptions& options);

}  // namespace unspool
