#pragma once

// Makes an embedding model or a reranker of a checkpoint. Either goes on from a family's hidden states.

#include <filesystem>
#include <string_view>

#include "models/families/encoders/bert.h"
#include "models/pooling/sentence_files.h"

namespace unspool {

enum class Task { kGenerate, kEmbed, kRerank };

constexpr std::string_view name_of(Task task) {
  return task == Task::kGenerate ? "generate" : task == Task::kEmbed ? "embed" : "rerank";
}

/// What the files say that the model is for.
Task usual_task(const std::filesystem::path& folder, const Config& config);

struct PooledModel {
  std::string family;
  Task task = Task::kEmbed;
  Program program;
  PositionRule positions;
  SentenceSettings settings;
  /// A line for the user, where no file says how to pool.
  std::string assumption;
};

/// `task` is one that the model can do, other than kGenerate. Throws InputError as load_model() does.
PooledModel build_pooled_model(const std::filesystem::path& folder, const Config& config, const TensorSource& tensors,
                               Task task);

}  // namespace unspool
