#include "models/families/gemma4/settings.h"

#include <array>
#include <charconv>

#include "base/fail.h"
#include "models/families/gemma3.h"
#include "models/layers/experts.h"
#include "models/layers/sliding_window.h"
#include "models/settings.h"

namespace unspool {
namespace {

AttentionShape read_other_heads(const Config& place, AttentionShape shape, std::string_view size_key,
                                std::optional<std::string_view> kv_heads_key) {
  shape.head_size = read_head_size(place, size_key, shape.head_size, shape.heads);
  if (shape.head_size % 2 != 0) place.reject(size_key, "rotation needs heads of an even size");
  if (!kv_heads_key) return shape;
  shape.kv_heads = place.size(*kv_heads_key, shape.kv_heads);
  if (shape.heads % shape.kv_heads != 0)
    place.reject(*kv_heads_key, fmt::format("it must divide the {} heads", shape.heads));
  return shape;
}

/// Published configs give the heads of all full layers, and transformers saves those of each as per_layer_config.
std::vector<AttentionShape> read_layer_heads(const Config& text, const AttentionShape& usual,
                                             const std::vector<bool>& is_sliding) {
  std::vector<AttentionShape> shapes(is_sliding.size(), usual);
  if (!text.has("per_layer_config") && !text.is_null("per_layer_config")) {
    std::optional<std::string_view> kv_heads_key;
    if (text.flag("attention_k_eq_v", false)) kv_heads_key = "num_global_key_value_heads";
    const AttentionShape full =
        read_other_heads(text, {usual.heads, usual.kv_heads, 512, usual.scale}, "global_head_dim", kv_heads_key);
    for (std::size_t i = 0; i < shapes.size(); ++i) {
      if (!is_sliding[i]) shapes[i] = full;
    }
  }
  const Config layers = text.section("per_layer_config");
  for (const std::string& name : layers.keys()) {
    std::size_t i = shapes.size();
    const char* end = name.data() + name.size();
    if (std::from_chars(name.data(), end, i).ptr != end || i >= shapes.size()) {
      layers.reject(name, fmt::format("the model has {} layers", shapes.size()));
    }
    const Config layer = layers.section(name);
    for (const std::string& key : layer.keys()) {
      if (key != "head_dim" && key != "num_key_value_heads") {
        layer.reject(key, "layers may differ only in head_dim and num_key_value_heads");
      }
    }
    shapes[i] = read_other_heads(layer, usual, "head_dim", "num_key_value_heads");
  }
  return shapes;
}

/// The last layers read the cache of the last earlier layer of their type.
void share_caches(const Config& text, const std::vector<bool>& is_sliding, Gemma4Settings& s) {
  const int first_shared = s.layers - text.count("num_kv_shared_layers", 0);
  std::array<std::optional<int>, 2> last_of_type;
  for (int i = 0; i < s.layers; ++i) {
    std::optional<int>& last = last_of_type.at(is_sliding[i] ? 1 : 0);
    if (i < first_shared) {
      last = i;
      continue;
    }
    Gemma4Layer& layer = s.each_layer[i];
    if (!last || s.each_layer[*last].attention.head_size != layer.attention.head_size) {
      text.reject("num_kv_shared_layers", fmt::format("no earlier layer has the type and the heads of layer {}", i));
    }
    layer.owner = last;
    if (text.flag("use_double_wide_mlp", false)) layer.ffn *= 2;
  }
}

}  // namespace

Gemma4Settings read_gemma4_settings(const Config& text) {
  // Images' tokens alone see ahead under "vision".
  require_text(text, "use_bidirectional_attention", "vision");
  if (text.has("rope_scaling")) text.reject("rope_scaling", "this family takes rope_parameters for each type of layer");
  Gemma4Settings s{read_gemma_settings(text, 262144, 30)};
  s.attention.scale = 1;
  std::vector<bool> is_sliding = read_layer_kinds(text, s.layers, "sliding_attention", 6);
  is_sliding.back() = false;
  s.windows = windows_of(text, is_sliding, read_window(text, 512));

  const Config usual_rope = Config::parse(
      R"({"rope_parameters": {"full_attention": {"rope_type": "proportional", "partial_rotary_factor": 0.25}}})",
      "gemma4");
  const Config by_type = text.with_defaults(usual_rope).section("rope_parameters");
  const std::vector<AttentionShape> shapes = read_layer_heads(text, s.attention, is_sliding);
  const int max_positions = s.context;
  for (int i = 0; i < s.layers; ++i) {
    const Rope rope = read_layer_rope(text, by_type.section(is_sliding[i] ? "sliding_attention" : "full_attention"),
                                      shapes[i].head_size, max_positions, {.theta = is_sliding[i] ? 1e4 : 1e6});
    if (!is_sliding[i]) s.context = rope.context;
    s.each_layer.push_back({.attention = shapes[i],
                            .rotary = {shapes[i].head_size, op::Rotary::Pairing::kHalves, rope.rotation},
                            .keys_are_values = !is_sliding[i] && text.flag("attention_k_eq_v", false),
                            .ffn = s.ffn});
  }
  share_caches(text, is_sliding, s);

  constexpr std::string_view kLayerInput = "hidden_size_per_layer_input";
  if (!text.is_null(kLayerInput) && text.count(kLayerInput, 256) > 0) {
    s.layer_input = text.size(kLayerInput, 256, kMaxDimension / s.layers);
    s.layer_vocabulary = text.size("vocab_size_per_layer_input", 262144);
    if (s.layer_vocabulary < s.vocabulary) {
      text.reject("vocab_size_per_layer_input", fmt::format("the model has {} tokens", s.vocabulary));
    }
  }
  if (text.flag("enable_moe_block", false)) {
    s.routing = read_routing(text, {"num_experts"}, {"top_k_experts"});
    s.expert_width = text.size("moe_intermediate_size");
  }
  return s;
}

}  // namespace unspool
