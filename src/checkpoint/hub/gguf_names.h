#pragma once

// Which of a repository's or a folder's GGUF files a tag means, by the rules of llama.cpp. Paths are relative.

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace unspool::hub {

/// In any case.
bool has_gguf_extension(std::string_view path);

/// The files that a model starts with, in order: no later parts, and no companions such as a vision model.
std::vector<std::string> gguf_models_among(std::span<const std::string> paths);

/// The first model that has the tag between separators, or that path. Without a tag it is Q4_K_M, Q8_0, or any.
std::optional<std::string> choose_gguf(std::span<const std::string> models, std::string_view tag);

/// A short tag that chooses this one among the models.
std::string gguf_tag_of(std::span<const std::string> models, const std::string& model);
/// Those of all, with commas.
std::string gguf_tags_of(std::span<const std::string> models);

/// The model's file, or all the parts of a split one.
std::vector<std::string> gguf_parts_of(const std::string& model);

}  // namespace unspool::hub
