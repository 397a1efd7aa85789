#include "cli/io/model_guard.h"

#include <fnmatch.h>

#include <algorithm>
#include <array>
#include <fstream>
#include <sstream>
#include <vector>

#include "base/fail.h"

namespace unspool::cli {
namespace {

namespace fs = std::filesystem;

/// What a model's folder holds. Results may lie there too, so not every file counts.
constexpr auto kModelFileNames = std::to_array<const char*>(
    {"config.json", "*_config.json", "tokenizer.json", "special_tokens_map.json", "added_tokens.json", "*vocab.json",
     "vocab.txt", "merges.txt", "modules.json", "chat_template.*", "*.model", "*.spm", "*.index.json",
     "pytorch_model*.bin", "*.safetensors"});

/// Nothing for a folder that cannot be listed.
std::vector<fs::path> files_in(const fs::path& folder) {
  std::error_code ignored;
  return {fs::directory_iterator(folder, ignored), fs::directory_iterator()};
}

/// An index may give its shards any name.
bool is_listed_shard(const fs::path& file) {
  return std::ranges::any_of(files_in(file.parent_path()), [&](const fs::path& index) {
    std::error_code ignored;
    if (!index.native().ends_with(".index.json") || !fs::is_regular_file(index, ignored)) return false;
    std::ostringstream text;
    text << std::ifstream(index).rdbuf();
    return text.view().find(fmt::format("\"{}\"", file.filename().native())) != std::string_view::npos;
  });
}

bool is_named_gguf(const fs::path& file) { return fnmatch("*.gguf", file.filename().c_str(), FNM_CASEFOLD) == 0; }

/// A blob of Ollama's or of the hub's cache has no extension. The version's high byte tells it from a text about GGUF.
bool starts_as_gguf(const fs::path& file) {
  std::error_code ignored;
  std::string start(8, ' ');
  if (fs::is_regular_file(file, ignored)) std::ifstream(file).read(start.data(), std::ssize(start));
  return start.starts_with("GGUF") && start.back() == '\0';
}

bool is_model_file(const fs::path& file) {
  const auto matches = [&](const char* pattern) { return fnmatch(pattern, file.filename().c_str(), 0) == 0; };
  return std::ranges::any_of(kModelFileNames, matches) || is_named_gguf(file) || is_listed_shard(file);
}

[[noreturn]] void refuse_model_file(std::string_view output, const fs::path& file) {
  refuse_param("output", "the output ({}) would replace a model's file, {}", output, file.native());
}

}  // namespace

ModelGuard::ModelGuard(const std::string& output)
    : name_(output == "-" ? "standard output" : output), path_(output == "-" ? "/dev/stdout" : output) {
  std::error_code ignored;
  for (const fs::path& file : {fs::absolute(path_, ignored), fs::weakly_canonical(path_, ignored)}) {
    const bool is_weights = file.extension() == ".safetensors" || is_named_gguf(file) || starts_as_gguf(file);
    const bool is_in_model = fs::exists(file.parent_path() / "config.json", ignored);
    if (is_weights || (is_in_model && is_model_file(file))) refuse_model_file(name_, file);
  }
}

void ModelGuard::operator()(std::string_view model) const {
  std::error_code ignored;
  if (!fs::is_regular_file(path_, ignored)) return;
  if (fs::equivalent(model, path_, ignored)) refuse_model_file(name_, model);
  // A split file's other parts lie beside it.
  const bool is_file = is_named_gguf(model) && !fs::is_directory(model, ignored);
  for (const fs::path& file : files_in(is_file ? fs::absolute(model, ignored).parent_path() : fs::path(model))) {
    if (!fs::equivalent(file, path_, ignored)) continue;
    if (is_file ? is_named_gguf(file) : is_model_file(file)) refuse_model_file(name_, file);
  }
}

}  // namespace unspool::cli
