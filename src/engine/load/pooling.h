#pragma once

// Loads an embedding model or a reranker.

#include <filesystem>
#include <memory>
#include <optional>

#include "engine/load/device.h"
#include "engine/pooling/pooler.h"

namespace unspool {

/// Unset for "auto". Throws InputError for an unknown one.
std::optional<Task> wanted_task(const EngineOptions& options);
/// Throws InputError, naming what the model is for, where it cannot do the task that is wanted.
Task choose_task(const std::filesystem::path& folder, const Config& config, const EngineOptions& options);

struct PooledFiles {
  PooledModel model;
  RequestResolver resolver;
  /// The most tokens of a text, unless the user asks for another limit.
  int usual_context = 0;
};

/// Reads everything but the weights' values.
PooledFiles open_pooled_model(const LocalModel& model, const EngineOptions& options);

/// Loads the weights. The caller sets the pooler's public tokenizer.
std::unique_ptr<Pooler> start_pooler(const PooledFiles& files, const DeviceChoice& choice,
                                     const EngineOptions& options);

}  // namespace unspool
