#include "engine/load/model_files.h"

#include <algorithm>
#include <limits>
#include <utility>
#include <vector>

#include "base/fail.h"
#include "base/has_file.h"
#include "checkpoint/config.h"
#include "checkpoint/random_tensors.h"
#include "engine/load/gguf_files.h"
#include "engine/load/pooling.h"
#include "models/gguf/architectures.h"
#include "request/prompt_encoder.h"

namespace unspool {
namespace {

namespace fs = std::filesystem;

text::TemplateSources choose_templates(text::TemplateSources own, const EngineOptions& options) {
  return options.chat_template.empty() ? std::move(own) : text::read_chat_template(options.chat_template);
}

void prepare_prompts(RequestResolver& resolver, text::TemplateSources templates, const EngineOptions& options) {
  if (!resolver.tokenizer) {
    if (options.fim_template.empty() && options.chat_template.empty()) return;
    const char* option = options.fim_template.empty() ? "chat_template" : "fim_template";
    refuse_param(option, "{} needs text, but the model has no tokenizer", option);
  }
  const text::Tokenizer& tokenizer = *resolver.tokenizer;
  // What the tokenizer puts before every text is the begin token, whatever the config calls so.
  for (const std::span<const TokenId> frame : {tokenizer.closing(), tokenizer.opening()}) {
    if (!frame.empty()) resolver.defaults.begin_token = frame.front();
  }
  resolver.prompts = std::make_shared<const PromptEncoder>(tokenizer, resolver.defaults, resolver.limits, options);
  resolver.chat = std::make_shared<const text::ChatTemplate>(tokenizer, std::move(templates));
}

/// Fills in all but the limits, which must be there.
void read_gguf_prompts(RequestResolver& resolver, const GgufFile& file, const EngineOptions& options) {
  resolver.defaults = read_gguf_defaults(file, resolver.tokenizer);
  text::TemplateSources templates = choose_templates(read_gguf_templates(file), options);
  templates.adds_opening = true;
  prepare_prompts(resolver, std::move(templates), options);
}

ModelLimits limits_of_tokenizer(const text::Tokenizer& tokenizer) {
  return {.vocabulary = static_cast<int>(tokenizer.id_count()), .context = std::numeric_limits<int>::max()};
}

/// It has no tokenizer where the file has no vocabulary.
RequestResolver open_gguf_tokenizer(const GgufFile& file, const EngineOptions& options) {
  RequestResolver resolver{.tokenizer = read_gguf_tokenizer(file)};
  if (resolver.tokenizer) resolver.limits = limits_of_tokenizer(*resolver.tokenizer);
  read_gguf_prompts(resolver, file, options);
  return resolver;
}

constexpr std::string_view kGenerationConfigName = "generation_config.json";

ModelDefaults read_defaults(const fs::path& folder, const Config& config) {
  const Config generation =
      has_file(folder, kGenerationConfigName) ? Config::read(folder / kGenerationConfigName) : config;
  return read_model_defaults(generation.json(), generation.origin(), config.json());
}

/// Qwen3.5's smaller models have no generation config, and only their tokenizer names the token that ends a reply.
void add_tokenizer_end(RequestResolver& resolver, const fs::path& folder) {
  if (!resolver.tokenizer || resolver.limits.has_encoder || has_file(folder, kGenerationConfigName)) return;
  const std::optional<TokenId> end = resolver.tokenizer->end_token();
  std::vector<TokenId>& ends = resolver.defaults.end_tokens;
  if (end && std::ranges::count(ends, *end) == 0) ends.push_back(*end);
}

/// The begin and end tokens alone. A tokenizer does without them where the config is missing or wrong.
ModelDefaults boundary_tokens_of(const fs::path& folder) {
  try {
    ModelDefaults all = read_defaults(folder, read_model_config(folder / "config.json"));
    return {.end_tokens = std::move(all.end_tokens),
            .begin_token = all.begin_token,
            .needs_begin_token = all.needs_begin_token};
  } catch (const Error&) {
    return {};
  }
}

ModelLimits limits_of_program(const Program& program, const EngineOptions& options) {
  if (options.context > program.max_context) {
    refuse_param("context", "context is {}, but the model takes at most {} tokens", options.context,
                 program.max_context);
  }
  const int usual_context = program.usual_context > 0 ? program.usual_context : program.max_context;
  return {.vocabulary = program.vocabulary(),
          .context = options.context > 0 ? options.context : usual_context,
          .has_encoder = program.has_encoder(),
          .prompt_vocabulary = program.has_encoder() ? program.prompt_vocabulary() : program.vocabulary()};
}

std::optional<text::Tokenizer> tokenizer_at(const fs::path& path) {
  if (fs::is_directory(path)) return text::Tokenizer::from_folder(path);
  const fs::path beside = fs::path(path).replace_extension(".tokenizer.json");
  if (!has_file(beside.parent_path(), beside.filename().native())) return std::nullopt;
  return text::Tokenizer::from_file(beside);
}

/// Adds the defaults and the tokenizer that lie in or beside `path`.
ModelFiles complete_files(Model model, const fs::path& path, const EngineOptions& options) {
  ModelFiles files{.model = std::move(model)};
  RequestResolver& resolver = files.resolver;
  resolver.limits = limits_of_program(files.model.program, options);
  resolver.defaults = read_defaults(path, files.model.config);
  resolver.tokenizer = tokenizer_at(path);
  if (fs::is_directory(path)) add_tokenizer_end(resolver, path);
  prepare_prompts(resolver, choose_templates(text::find_chat_templates(path), options), options);
  return files;
}

ModelFiles open_gguf_model(const fs::path& path, const EngineOptions& options) {
  const GgufFile file(path);
  ModelFiles files{.model = load_model(file)};
  files.resolver.limits = limits_of_program(files.model.program, options);
  files.resolver.tokenizer = read_gguf_tokenizer(file);
  read_gguf_prompts(files.resolver, file, options);
  return files;
}

/// Meets the refusals that the start of a GGUF file shows. Says whether that start held all the keys.
bool try_gguf_head(const fs::path& path, const EngineOptions& options) {
  const std::optional<GgufFile> head = GgufFile::read_head(path);
  if (!head) return false;
  gguf::check_architecture(*head);
  open_gguf_tokenizer(*head, options);
  return true;
}

/// Opens the model with made-up tensors, and so meets every refusal that does not depend on the weight files.
void try_without_weights(const fs::path& folder, const EngineOptions& options) {
  const Config config = read_model_config(folder / "config.json");
  if (const Task task = choose_task(folder, config, options); task != Task::kGenerate) {
    build_pooled_model(folder, config, RandomTensors(DType::kF32), task);
    return;
  }
  complete_files({.config = config, .program = build_program(config, RandomTensors(DType::kF32))}, folder, options);
}

/// A guess at the pooling would give other vectors than the same name gives with the hub.
void refuse_embedder_without_modules(const fs::path& folder, const EngineOptions& options) {
  if (choose_task(folder, read_model_config(folder / "config.json"), options) != Task::kEmbed) return;
  refuse_param("model",
               "the cached copy lacks modules.json, which says how to pool, and the hub cannot be asked for it; run "
               "`unspool pull` with a network, or if the model has none, give its folder {}",
               folder.string());
}

RequestResolver open_folder_tokenizer(const fs::path& folder, const EngineOptions& options) {
  const std::optional<text::Tokenizer> tokenizer = text::Tokenizer::from_folder(folder);
  if (!tokenizer) {
    if (const fs::path file = find_gguf_in(folder); file != folder) return open_gguf_tokenizer(GgufFile(file), options);
    refuse("{} has no tokenizer.json, and no other tokenizer that unspool reads", folder.string());
  }
  RequestResolver resolver{
      .tokenizer = tokenizer, .defaults = boundary_tokens_of(folder), .limits = limits_of_tokenizer(*tokenizer)};
  add_tokenizer_end(resolver, folder);
  prepare_prompts(resolver, choose_templates(text::find_chat_templates(folder), options), options);
  return resolver;
}

}  // namespace

fs::path locate_model(std::string_view model, hub::Options wanted, const EngineOptions& options) {
  const Callbacks& callbacks = options.callbacks;
  wanted.on_progress = [&](const hub::Progress& progress) {
    return !callbacks.on_download || callbacks.on_download({progress.file, progress.done_bytes, progress.total_bytes});
  };
  wanted.before_weights = [&](const fs::path& folder) { try_without_weights(folder, options); };
  wanted.on_unknown_modules = [&](const fs::path& folder) { refuse_embedder_without_modules(folder, options); };
  if (!wanted.on_gguf_head) wanted.on_gguf_head = [&](const fs::path& head) { return try_gguf_head(head, options); };
  fs::path path = hub::resolve(model, wanted);
  if (callbacks.on_path) callbacks.on_path(path.native());
  return path;
}

RequestResolver open_tokenizer(std::string_view name, const EngineOptions& options) {
  std::optional<RequestResolver> resolver;
  const auto take_head = [&](const fs::path& head) {
    if (const std::optional<GgufFile> file = GgufFile::read_head(head)) resolver = open_gguf_tokenizer(*file, options);
    return resolver.has_value();
  };
  fs::path path = locate_model(name, {.files = hub::Files::kTokenizer, .on_gguf_head = take_head}, options);
  // A snapshot of the hub's cache may lack weights only because they are yet to be fetched.
  if (path == name && gguf_models_in(path).size() == 1) path = find_gguf_in(path);
  if (is_gguf_file(path)) {
    resolver = open_gguf_tokenizer(GgufFile(path), options);
  } else if (!path.empty()) {
    resolver = open_folder_tokenizer(path, options);
  }
  if (!resolver || !resolver->tokenizer) refuse("{} has no vocabulary, so it works with token ids only", name);
  return std::move(*resolver);
}

RequestResolver open_optional_tokenizer(const fs::path& path) {
  RequestResolver resolver{.tokenizer = tokenizer_at(path)};
  if (resolver.tokenizer) resolver.limits = limits_of_tokenizer(*resolver.tokenizer);
  prepare_prompts(resolver, {}, {});
  return resolver;
}

LocalModel find_model(std::string_view name, const EngineOptions& options) {
  const std::optional<Task> wanted = wanted_task(options);
  const fs::path path = find_gguf_in(locate_model(name, {.files = hub::Files::kModel}, options));
  if (is_gguf_file(path)) {
    if (wanted > Task::kGenerate) refuse_param("model", "a GGUF file can only generate, not {}", options.task);
    return {path};
  }
  const bool is_folder = fs::is_directory(path);
  if (!is_folder && !options.allow_random_weights) {
    refuse_param(
        "model",
        "{} is a file, but not GGUF; otherwise a model is a folder with config.json and weights, or a hub name",
        path.string());
  }
  return {path, choose_task(path, read_model_config(is_folder ? path / "config.json" : path), options)};
}

ModelFiles open_model(std::string_view name, EngineOptions options) {
  options.task = name_of(Task::kGenerate);
  return open_model(find_model(name, options), options);
}

ModelFiles open_model(const LocalModel& model, const EngineOptions& options) {
  const fs::path& path = model.path;
  if (is_gguf_file(path)) return open_gguf_model(path, options);
  return complete_files(fs::is_directory(path) ? load_model(path) : random_model(path), path, options);
}

}  // namespace unspool
