#pragma once

#include <filesystem>
#include <optional>

#include "tokenizer/pipeline.h"

namespace unspool::text {

/// The tokenizer that transformers builds for a folder without tokenizer.json. Those files hold a vocabulary only, and
/// the other stages follow from the class of tokenizer. Nothing where the folder has no such files of a known class.
std::optional<Pipeline> load_vocabulary_files(const std::filesystem::path& folder);

}  // namespace unspool::text
