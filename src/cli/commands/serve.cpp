#include <algorithm>
#include <cstdlib>
#include <filesystem>

#include "base/fail.h"
#include "cli/commands/commands.h"
#include "cli/terminal/console.h"
#include "cli/terminal/signals.h"
#include "server/server.h"

namespace unspool::cli {
namespace {

/// A hub name stays as it is. A GGUF file or a folder gives its own name and not its path, and a folder in the hub's
/// cache its hub name.
std::string served_name(const std::string& model) {
  std::error_code ignored;
  if (std::filesystem::is_regular_file(model, ignored) && !model.ends_with(".json")) {
    return std::filesystem::path(model).filename();
  }
  if (!std::filesystem::is_directory(model, ignored)) return model;
  std::filesystem::path folder = std::filesystem::absolute(model, ignored).lexically_normal();
  if (!folder.has_filename()) folder = folder.parent_path();

  constexpr std::string_view kCachePrefix = "models--";
  std::string name = folder.parent_path().parent_path().filename();
  if (folder.parent_path().filename() != "snapshots" || !name.starts_with(kCachePrefix)) return folder.filename();
  name.erase(0, kCachePrefix.size());
  if (const std::size_t slash = name.find("--"); slash != std::string::npos) name.erase(slash, 1)[slash] = '/';
  return name;
}

std::vector<server::ServedModel> name_models(const Arguments& arguments) {
  const std::size_t count = arguments.models.size();
  std::vector<std::string> names = arguments.model_names;
  // As with any flag, the last one counts.
  if (count == 1 && names.size() > 1) names.erase(names.begin(), names.end() - 1);
  if (!names.empty() && names.size() != count) {
    refuse_param("model_name", "give --model-name once for each of the {} models, or not at all", count);
  }
  if (count > 1 && arguments.engine.task != "auto") refuse_param("task", "--task needs a single model");
  names.resize(count);
  std::vector<server::ServedModel> models;
  for (std::size_t i = 0; i < count; ++i) {
    const std::string name = names[i].empty() ? served_name(arguments.models[i]) : names[i];
    if (std::ranges::count(models, name, &server::ServedModel::name) > 0) {
      refuse_param("model_name", "two models are named {}; tell them apart with --model-name", name);
    }
    models.push_back({.name = name});
  }
  return models;
}

}  // namespace

ExitStatus serve(const Arguments& arguments) {
  // Loading cannot be interrupted, and no request runs yet.
  const SignalAction while_loading([] {
    leave_terminal();
    std::_Exit(kDone);
  });

  std::vector<server::ServedModel> models = name_models(arguments);
  server::ServerOptions options = arguments.server;
  options.on_log = log_line;
  options.service.defaults = arguments.request;
  server::Server server(std::move(options));

  EngineOptions engine_options = arguments.engine;
  engine_options.interactive = true;
  std::vector<Engine> engines = load_engines(arguments.models, engine_options);
  for (std::size_t i = 0; i < models.size(); ++i) models[i].engine = &engines[i];

  const SignalAction while_serving([&server] { server.drain(); });
  server.serve(models);
  return kDone;
}

}  // namespace unspool::cli
