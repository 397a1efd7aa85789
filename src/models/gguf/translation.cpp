#include "models/gguf/translation.h"

#include <algorithm>

#include "base/fail.h"
#include "checkpoint/gguf/gguf_types.h"
#include "models/layers/experts.h"
#include "models/settings.h"

namespace unspool::gguf {
namespace {

const GgufTensor& required_tensor(const GgufFile& file, std::string_view name) {
  const auto found = file.tensors().find(name);
  if (found == file.tensors().end()) refuse("{}: tensor {} is missing", file.origin(), name);
  return found->second;
}

Json read_yarn_keys(Keys& keys, double factor) {
  Json yarn{{"rope_type", "yarn"},
            {"factor", factor},
            {"beta_fast", keys.positive("rope.scaling.yarn_beta_fast", 32)},
            {"beta_slow", keys.positive("rope.scaling.yarn_beta_slow", 1)},
            {"truncate", keys.flag("rope.scaling.yarn_truncate", true)}};
  if (const int trained = keys.count("rope.scaling.original_context_length", 0, kMaxContext); trained > 0) {
    yarn["original_max_position_embeddings"] = trained;
  }
  // The converter fills this from attention_factor, which is at least 1, or from attn_factor, which corrects the usual
  // factor downwards and which neither transformers nor llama.cpp applies.
  if (const double magnitude = keys.positive("rope.scaling.yarn_attn_factor", 0); magnitude >= 1) {
    yarn["attention_factor"] = magnitude;
  }
  keys.expect("rope.scaling.yarn_ext_factor", 1, "only 1 is implemented");
  return yarn;
}

}  // namespace

Translation::Translation(const GgufFile& source, std::string_view architecture)
    : file(source), keys(source, architecture) {
  const int blocks = keys.size("block_count", {}, kMaxLayers);
  layers = blocks - keys.count("nextn_predict_layers", 0, blocks - 1);
  hidden = keys.size("embedding_length");
  heads = keys.size("attention.head_count");
  keys.expect("attention.causal", 1, "only causal attention is implemented");
  config = {{"num_hidden_layers", layers},
            {"hidden_size", hidden},
            {"num_attention_heads", heads},
            {"max_position_embeddings", keys.size("context_length", {}, kMaxContext)},
            {"vocab_size", rows_of("token_embd.weight")},
            {"tie_word_embeddings", !has_tensor("output.weight")}};

  // Layers that draft tokens, and the towers that Ollama puts in the same file.
  conversion.unneeded = {"mtp.", "v.", "a.", "mm."};
  for (int i = layers; i < blocks; ++i) conversion.unneeded.push_back(fmt::format("blk.{}.", i));
  for (int i = 0; i < layers; ++i) {
    for (const char* bias : {"attn_q.bias", "attn_k.bias", "attn_v.bias", "attn_qkv.bias", "attn_output.bias"}) {
      if (has_tensor(i, bias)) config["attention_bias"] = true;
    }
  }
}

bool Translation::has_tensor(int layer, std::string_view name) const {
  return has_tensor(fmt::format("blk.{}.{}", layer, name));
}

int Translation::rows_of(std::string_view tensor) const {
  return static_cast<int>(required_tensor(file, tensor).shape.front());
}

std::vector<float> Translation::take_factors(const std::string& tensor) {
  const GgufTensor& stored = required_tensor(file, tensor);
  if (stored.shape.size() != 1 || stored.shape.front() > kMaxHeadSize) {
    refuse("{}: tensor {} must have one factor for each rotated pair of a head", file.origin(), tensor);
  }
  conversion.unneeded.push_back(tensor);
  return gguf_weight(tensor, stored).to_floats();
}

void Translation::read_rms_epsilon() { config["rms_norm_eps"] = keys.positive("attention.layer_norm_rms_epsilon"); }

int Translation::read_heads() {
  const int head_size = keys.size("attention.key_length", hidden / heads, kMaxHeadSize);
  keys.expect("attention.value_length", head_size, "values must be as long as keys");
  config["head_dim"] = head_size;
  // Ollama lists 0 for a hybrid's delta nets.
  std::vector<int> kv_heads = keys.for_each_layer("attention.head_count_kv", layers, heads);
  std::erase(kv_heads, 0);
  const bool are_alike = !kv_heads.empty() && std::ranges::min(kv_heads) == std::ranges::max(kv_heads);
  config["num_key_value_heads"] = are_alike ? kv_heads.front() : keys.size("attention.head_count_kv", heads);
  return head_size;
}

void Translation::expect_whole_rotation(std::string_view key, int head_size) {
  keys.expect(key, head_size, fmt::format("this architecture rotates whole heads of {}", head_size));
}

Json Translation::read_rope() {
  const std::string_view type = keys.text("rope.scaling.type", "linear");
  double factor = keys.positive("rope.scaling.factor", keys.positive("rope.scale_linear", 1));
  if (type == "none") factor = 1;
  Json rope{{"rope_type", "default"}};
  if (type == "yarn") {
    rope = read_yarn_keys(keys, factor);
  } else if (type != "linear" && type != "none") {
    keys.reject("rope.scaling.type", "only none, linear and yarn are implemented");
  } else if (has_tensor("rope_freqs.weight")) {
    rope = {{"rope_type", "divided"}, {"divisors", take_factors("rope_freqs.weight")}, {"factor", factor}};
  } else if (factor != 1) {
    rope = {{"rope_type", "linear"}, {"factor", factor}};
  }
  rope["rope_theta"] = keys.positive("rope.freq_base", 1e4);
  return rope;
}

Json Translation::read_partial_rope(int head_size) {
  Json rope = read_rope();
  const int rotated = keys.size("rope.dimension_count", head_size, std::min(head_size, kMaxHeadSize));
  // The families multiply and round down.
  rope["partial_rotary_factor"] = std::min(1.0, (rotated + 0.5) / head_size);
  return rope;
}

std::vector<int> Translation::read_windows(int period) {
  constexpr std::string_view kPattern = "attention.sliding_window_pattern";
  const int window = keys.count("attention.sliding_window", 0, kMaxContext);
  std::vector<int> is_sliding(layers);
  if (keys.is_array(kPattern)) {
    is_sliding = keys.for_each_layer(kPattern, layers);
  } else {
    period = keys.count(kPattern, period);
    for (int i = 0; i < layers; ++i) is_sliding[i] = period == 0 || (i + 1) % period != 0 ? 1 : 0;
  }
  if (window == 0) is_sliding.assign(layers, 0);
  config["sliding_window"] = window > 0 ? Json(window) : Json();
  set_layer_types(is_sliding, "sliding_attention");
  return is_sliding;
}

void Translation::set_layer_types(const std::vector<int>& is_kind, std::string_view kind) {
  for (const int each : is_kind) config["layer_types"].push_back(each != 0 ? kind : "full_attention");
}

void Translation::read_experts(const char* count_key, const char* chosen_key) {
  conversion.experts = keys.size("expert_count", {}, kMaxExperts);
  config[count_key] = conversion.experts;
  config[chosen_key] = keys.size("expert_used_count", {}, conversion.experts);
}

}  // namespace unspool::gguf
