#pragma once

#include <filesystem>
#include <string_view>

#include "checkpoint/hub/hub.h"
#include "models/model.h"
#include "models/pooling/pooled_model.h"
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

/// The same for the tokenizer that lies in a folder or beside a bare config. It has none where there is none.
RequestResolver open_optional_tokenizer(const std::filesystem::path& path);

/// A model on this machine, and what it is to do.
struct LocalModel {
  std::filesystem::path path;
  Task task = Task::kGenerate;
};

/// Downloads it if need be. Throws InputError where it cannot do EngineOptions::task.
LocalModel find_model(std::string_view name, const EngineOptions& options);

/// Reads everything but the weights' values, of a model that generates.
ModelFiles open_model(const LocalModel& model, const EngineOptions& options);
ModelFiles open_model(std::string_view name, EngineOptions options);

}  // namespace unspool
