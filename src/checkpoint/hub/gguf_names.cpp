#include "checkpoint/hub/gguf_names.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "base/lower_case.h"

namespace unspool::hub {
namespace {

constexpr std::string_view kGgufExtension = ".gguf";
constexpr std::string_view kTagSeparators = "-./";
constexpr auto kGgufCompanions =
    std::to_array<std::string_view>({"mmproj", "imatrix", "mtp-", "dflash-", "eagle3-", "dspark-"});

/// A name is STEM.gguf, or STEM-00001-of-00003.gguf.
struct GgufName {
  explicit GgufName(std::string_view path) : stem(path.substr(0, path.size() - kGgufExtension.size())) {
    constexpr std::string_view kShape = "-#####-of-#####";
    if (stem.size() <= kShape.size()) return;
    const std::string ending = lower_case(stem.substr(stem.size() - kShape.size()));
    const auto fits = [](char c, char shape) { return shape == '#' ? c >= '0' && c <= '9' : c == shape; };
    if (!std::ranges::equal(ending, kShape, fits)) return;
    stem.remove_suffix(kShape.size());
    number = std::stoi(ending.substr(1, 5));
    count = std::stoi(ending.substr(10));
  }

  std::string_view stem;
  int number = 1;
  int count = 1;
};

bool has_gguf_tag(std::string_view path, std::string_view tag) {
  const std::string text = '/' + lower_case(path);
  const std::string word = lower_case(tag);
  for (std::size_t at = text.find(word, 1); at != std::string::npos; at = text.find(word, at + 1)) {
    const char next = text[at + word.size()];
    if (kTagSeparators.find(text[at - 1]) != std::string_view::npos && (next == '-' || next == '.')) return true;
  }
  return false;
}

}  // namespace

bool has_gguf_extension(std::string_view path) { return lower_case(path).ends_with(kGgufExtension); }

std::vector<std::string> gguf_models_among(std::span<const std::string> paths) {
  std::vector<std::string> models;
  for (const std::string& path : paths) {
    if (!has_gguf_extension(path) || GgufName(path).number != 1) continue;
    const std::string_view name = std::string_view(path).substr(path.rfind('/') + 1);
    const auto is_in_name = [&](std::string_view word) { return name.find(word) != std::string_view::npos; };
    // macOS leaves a "._NAME" beside each file that it copies.
    if (!name.starts_with('.') && std::ranges::none_of(kGgufCompanions, is_in_name)) models.push_back(path);
  }
  std::ranges::sort(models);
  return models;
}

std::optional<std::string> choose_gguf(std::span<const std::string> models, std::string_view tag) {
  if (tag.empty()) {
    for (const std::string_view usual : {"Q4_K_M", "Q8_0"}) {
      if (std::optional<std::string> model = choose_gguf(models, usual)) return model;
    }
    return models.empty() ? std::nullopt : std::optional(models.front());
  }
  const auto found = std::ranges::find_if(models, [&](const std::string& model) {
    return has_gguf_extension(tag) ? model == tag : has_gguf_tag(model, tag);
  });
  return found == models.end() ? std::nullopt : std::optional(*found);
}

std::string gguf_tag_of(std::span<const std::string> models, const std::string& model) {
  const std::string_view stem = GgufName(model).stem;
  for (std::size_t start = stem.size(); start-- > 0;) {
    const std::string_view before = stem.substr(0, start);
    if (!before.empty() && kTagSeparators.find(before.back()) == std::string_view::npos) continue;
    // Unsloth's mixes lie beside the standard ones of the same names.
    if (before.ends_with("-UD-")) continue;
    if (choose_gguf(models, stem.substr(start)) == model) return std::string(stem.substr(start));
  }
  return model;
}

std::string gguf_tags_of(std::span<const std::string> models) {
  constexpr std::size_t kMostListed = 60;
  std::vector<std::string> tags;
  for (const std::string& model : models.first(std::min(models.size(), kMostListed))) {
    tags.push_back(gguf_tag_of(models, model));
  }
  if (models.size() > kMostListed) tags.push_back(fmt::format("and {} more", models.size() - kMostListed));
  return fmt::to_string(fmt::join(tags, ", "));
}

std::vector<std::string> gguf_parts_of(const std::string& model) {
  const GgufName name(model);
  std::vector<std::string> parts = {model};
  for (int number = 2; number <= name.count; ++number) {
    parts.push_back(std::string(model).replace(name.stem.size() + 1, 5, fmt::format("{:05}", number)));
  }
  return parts;
}

}  // namespace unspool::hub
