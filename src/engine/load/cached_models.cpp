#include <filesystem>
#include <system_error>

#include "base/fail.h"
#include "checkpoint/hub/inventory.h"
#include "engine/load/model_files.h"
#include "engine/load/pooling.h"
#include "unspool/hub.h"

namespace unspool {
namespace {

// A path that exists beats a hub name everywhere else, so it cannot mean the cached model here.
void refuse_path(std::string_view name, std::string_view reason) {
  std::error_code ignored;
  if (std::filesystem::exists(name, ignored)) refuse_param("model", "{} is a path, not a hub name: {}", name, reason);
}

}  // namespace

std::string pull_model(std::string_view name, const Callbacks& callbacks) {
  refuse_path(name, "it runs as it is");
  const EngineOptions options{.callbacks = callbacks};
  std::string folder = locate_model(name, {.needs_hub = true}, options).string();
  // Finds what only the weight files show.
  if (const LocalModel model = find_model(folder, options); model.task == Task::kGenerate) {
    open_model(model, options);
  } else {
    open_pooled_model(model, options);
  }
  return folder;
}

std::vector<CachedModel> cached_models() { return hub::list_repositories(); }

std::uint64_t remove_model(std::string_view name) {
  refuse_path(name, "only models in the cache are removed");
  return hub::remove_repository(name);
}

}  // namespace unspool
