#pragma once

#include <filesystem>
#include <string_view>

#include "checkpoint/hub/hub.h"
#include "models/model.h"
#include "request/resolver.h"
#include "unspool/engine.h"

namespace unspool {

/// The local path of a folder, a GGUF file or a hub name, downloaded if need be. A model that could not run with these
/// options is refused before its weights are fetched.
std::filesystem::path locate_model(std::string_view model, hub::Options wanted, const EngineOptions& options);

struct ModelFiles {
  Model model;
  RequestResolver resolver;
};

/// Reads the tokenizer alone, and so sets no limit on the context.
RequestResolver open_tokenizer(std::string_view name, const EngineOptions& options);

/// Reads everything but the weights' values.
ModelFiles open_model(std::string_view name, const EngineOptions& options);

}  // namespace unspool
