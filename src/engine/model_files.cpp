#include "engine/model_files.h"

#include <utility>

#include "base/fail.h"
#include "checkpoint/config.h"

namespace unspool {
namespace {

namespace fs = std::filesystem;

// A link to nothing counts as there, so that it is reported and not passed over.
bool is_there(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(fs::symlink_status(path, ignored));
}

std::vector<TokenId> encode(const Prompt& prompt, const std::optional<text::Tokenizer>& tokenizer) {
  if (const auto* ids = std::get_if<std::vector<TokenId>>(&prompt)) return *ids;
  if (!tokenizer) refuse_param("prompt", "the model has no tokenizer.json, so the prompt must be token ids");
  try {
    return tokenizer->encode(std::get<std::string>(prompt));
  } catch (const InputError& error) {
    refuse_param("prompt", "prompt: {}", error.what());
  }
}

}  // namespace

fs::path locate_model(std::string_view model, hub::Files files, const Callbacks& callbacks) {
  const auto on_progress = [&](const hub::Progress& progress) {
    return !callbacks.on_download || callbacks.on_download({progress.file, progress.done_bytes, progress.total_bytes});
  };
  return hub::resolve(model, {.files = files, .on_progress = on_progress});
}

Settings Interpreter::settings_for(const Request& request) const {
  const auto encode_word = [&](std::string_view word) {
    if (!tokenizer) refuse_param("bad_words", "the model has no tokenizer, so bad_words must hold token ids");
    return tokenizer->encode(word, {.add_special_tokens = false, .target = true});
  };
  Settings settings = resolve_settings({request, encode(request.prompt, tokenizer), encode_word}, defaults, limits);
  if (!tokenizer && !settings.stop.empty())
    refuse_param("stop", "stop needs text, but the model has no tokenizer.json");
  return settings;
}

ModelFiles open_model(std::string_view name, const EngineOptions& options) {
  const fs::path path = locate_model(name, hub::Files::kModel, options.callbacks);
  const bool is_folder = fs::is_directory(path);
  if (!is_folder && !options.allow_random_weights) {
    refuse_param("model", "{} is a file; a model is a folder with config.json and weights, or a hub name",
                 path.string());
  }
  ModelFiles files{.model = is_folder ? load_model(path) : random_model(path)};
  const Program& program = files.model.program;
  if (options.context > program.max_context) {
    refuse_param("context", "context is {}, but the model takes at most {} tokens", options.context,
                 program.max_context);
  }

  Interpreter& interpreter = files.interpreter;
  const int usual_context = program.usual_context > 0 ? program.usual_context : program.max_context;
  interpreter.limits = {
      .vocabulary = program.vocabulary(),
      .context = options.context > 0 ? options.context : usual_context,
      .has_encoder = program.has_encoder(),
      .prompt_vocabulary = program.has_encoder() ? program.prompt_vocabulary() : program.vocabulary()};
  const fs::path generation_file = path / "generation_config.json";
  const Config generation = is_there(generation_file) ? Config::read(generation_file) : files.model.config;
  interpreter.defaults = read_model_defaults(generation.json(), generation.origin(), files.model.config.json());
  if (is_folder) interpreter.tokenizer = text::Tokenizer::from_folder(path);
  if (interpreter.tokenizer) {
    // What the tokenizer puts before every text is the begin token, whatever the config calls so.
    const std::vector<TokenId> frame = interpreter.tokenizer->encode("");
    if (!frame.empty()) interpreter.defaults.begin_token = frame.front();
  }
  return files;
}

}  // namespace unspool
