#pragma once

// What a GGUF file holds besides its model: all that a folder has in its tokenizer's files and generation_config.json.

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "checkpoint/gguf/gguf_file.h"
#include "prompt/chat/template_files.h"
#include "request/model_defaults.h"
#include "tokenizer/tokenizer.h"

namespace unspool {

/// By its name or, as for a blob of a cache, by its first bytes.
bool is_gguf_file(const std::filesystem::path& path);

/// The names of a folder's GGUF models, unless it has other weights.
std::vector<std::string> gguf_models_in(const std::filesystem::path& folder);
/// The only one of those, or else the path as it is. Throws InputError where there are several.
std::filesystem::path find_gguf_in(const std::filesystem::path& path);

/// Nothing for a file without a vocabulary.
std::optional<text::Tokenizer> read_gguf_tokenizer(const GgufFile& file);

text::TemplateSources read_gguf_templates(const GgufFile& file);

ModelDefaults read_gguf_defaults(const GgufFile& file, const std::optional<text::Tokenizer>& tokenizer);

}  // namespace unspool
