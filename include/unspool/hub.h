#pragma once

// The models in the Hugging Face cache, which the Python tools share.

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "unspool/callbacks.h"

namespace unspool {

struct CachedModel {
  /// Such as "openai-community/gpt2". Each whole GGUF file is a model of its own, such as "owner/repository:Q4_K_M".
  std::string name;
  /// The repository's folder in the cache.
  std::string path;
  /// Of all its files, unfinished downloads included.
  std::uint64_t bytes = 0;
  /// The branches and tags, or else the commits, whose config and weights are all there. Empty where none is whole.
  std::vector<std::string> revisions;
};

/// Downloads a hub model's newest files, so that it runs offline, and gives their folder or the GGUF file. Throws
/// InputError for a model that cannot run, before its weights are fetched, and Error where the hub cannot be reached.
std::string pull_model(std::string_view name, const Callbacks& callbacks = {});

/// In the order of their names.
std::vector<CachedModel> cached_models();

/// Deletes a model from the cache, or with `@revision` or `:TAG` only that one, and gives the bytes that were freed.
/// Throws InputError for a name that is not cached and for a path, and Error while the model is being downloaded.
std::uint64_t remove_model(std::string_view name);

}  // namespace unspool
