#pragma once

#include <filesystem>
#include <optional>

#include "tokenizer/pipeline.h"

namespace unspool::text {

/// The tokenizer that transformers' AutoTokenizer builds for a folder. Nothing where the folder has no vocabulary, or
/// only one for a class of tokenizer that is not implemented.
std::optional<Pipeline> load_tokenizer_folder(const std::filesystem::path& folder);

}  // namespace unspool::text
