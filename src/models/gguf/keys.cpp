#include "models/gguf/keys.h"

#include <algorithm>
#include <array>
#include <limits>

#include "base/fail.h"
#include "models/settings.h"

namespace unspool::gguf {
namespace {

/// The starts of names.
constexpr auto kHarmlessKeys = std::to_array<std::string_view>({
    // Sizes of tensors, which are refused if they are there and nothing uses them.
    "vocab_size",
    "feed_forward_length",
    "expert_feed_forward_length",
    "expert_shared_feed_forward_length",
    "expert_used_count",
    "ssm.",
    // For images, sound and embeddings.
    "vision.",
    "audio.",
    "mm.",
    "vision_",
    "image_token_id",
    "mrope_",
    "rope.mrope_",
    "rope.dimension_sections",
    "rope.section_order",
    "deepstack_mapping",
    "n_deepstack_layers",
    "pooling_type",
    // Notes, and settings of something that the model lacks or that another key overrides.
    "tensor_data_layout",
    "rope.scaling.finetuned",
    "rope.scaling.original_context_length",
    "full_attention_interval",
    "attention.layer_norm_",
});

}  // namespace

std::vector<int> Keys::counts(std::string_view name, std::optional<int> fallback, int limit) {
  const std::string& key = read(name);
  if (!file_.has(key) && fallback) return {*fallback};
  if (file_.length(key) == 0) reject(name, "the model needs it");
  if (file_.length(key) > kMaxLayers) reject(name, fmt::format("a model has at most {} layers", kMaxLayers));
  const std::vector<std::int64_t> values =
      file_.is_array(key) ? file_.integers(key) : std::vector{file_.integer(key).value_or(0)};
  if (std::ranges::min(values) < 0) reject(name, "it cannot be negative");
  if (std::ranges::max(values) > limit) reject(name, fmt::format("the limit is {}", limit));
  return {values.begin(), values.end()};
}

int Keys::count(std::string_view name, std::optional<int> fallback, int limit) {
  const std::vector<int> values = counts(name, fallback, limit);
  if (std::ranges::min(values) != std::ranges::max(values)) {
    reject(name, "layers that differ in it are not implemented");
  }
  return values.front();
}

int Keys::size(std::string_view name, std::optional<int> fallback, int limit) {
  const int value = count(name, fallback, limit);
  if (value < 1 || value > limit) reject(name, fmt::format("the model needs a value from 1 to {}", limit));
  return value;
}

std::vector<int> Keys::for_each_layer(std::string_view name, int layers, std::optional<int> fallback) {
  std::vector<int> values = counts(name, fallback, kMaxDimension);
  if (is_array(name) && std::ssize(values) < layers) reject(name, fmt::format("the model has {} layers", layers));
  const int first = values.front();
  values.resize(layers, first);
  return values;
}

double Keys::positive(std::string_view name, std::optional<double> fallback) {
  const double value = file_.number(read(name)).value_or(0);
  if (value == 0 && fallback) return *fallback;
  if (value >= std::numeric_limits<float>::min() && value <= std::numeric_limits<float>::max()) return value;
  reject(name, "the model needs a number above 0, within the range of fp32");
}

bool Keys::flag(std::string_view name, bool fallback) { return file_.flag(read(name)).value_or(fallback); }

std::string_view Keys::text(std::string_view name, std::string_view fallback) {
  return file_.text(read(name)).value_or(fallback);
}

void Keys::expect(std::string_view name, int value, std::string_view reason) {
  if (file_.number(read(name)).value_or(value) != value) reject(name, reason);
}

void Keys::check_all_read() const {
  for (const std::string_view key : file_.keys()) {
    if (key.starts_with("prism.")) file_.reject(key, "weights under a Hadamard transform are not implemented");
    if (!key.starts_with(prefix_) || read_.contains(key)) continue;
    const auto covers = [&](std::string_view start) { return key.substr(prefix_.size()).starts_with(start); };
    if (std::ranges::any_of(kHarmlessKeys, covers) || (file_.is_number(key) && file_.number(key) == 0)) continue;
    file_.reject(key, "that setting is not implemented for this architecture");
  }
}

}  // namespace unspool::gguf
