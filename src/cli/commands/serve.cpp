#include <cstdlib>
#include <filesystem>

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

}  // namespace

ExitStatus serve(const Arguments& arguments) {
  // Loading cannot be interrupted, and no request runs yet.
  const SignalAction while_loading([] {
    leave_terminal();
    std::_Exit(kDone);
  });

  server::ServerOptions options = arguments.server;
  options.on_log = log_line;
  options.service.defaults = arguments.request;
  if (options.service.model_name.empty()) options.service.model_name = served_name(arguments.model);
  server::Server server(std::move(options));

  EngineOptions engine_options = arguments.engine;
  engine_options.interactive = true;
  Engine engine(arguments.model, engine_options);

  const SignalAction while_serving([&server] { server.drain(); });
  server.serve(engine);
  return kDone;
}

}  // namespace unspool::cli
