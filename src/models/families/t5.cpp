#include <cmath>
#include <string>
#include <vector>

#include "base/fail.h"
#include "models/families.h"
#include "models/layers/blocks.h"
#include "models/layers/distance_buckets.h"
#include "models/layers/token_tables.h"
#include "models/settings.h"

namespace unspool {
namespace {

/// Relative positions set no limit. This is four times the length that T5 was trained on.
constexpr int kUsualT5Context = 2048;
constexpr int kMaxT5Distance = 1 << 16;

struct T5Settings {
  int hidden = 0;
  int ffn = 0;
  float epsilon = 0;
  AttentionShape shape;
  DistanceBuckets buckets;
  bool gated = false;
  Activation activation = Activation::kRelu;
};

T5Settings read_t5_settings(const Config& config) {
  require_both_halves(config);
  T5Settings s;
  s.hidden = config.size(key_or_alias(config, "d_model", "hidden_size"), 512);
  s.ffn = config.size("d_ff", 2048);
  s.epsilon = static_cast<float>(config.number("layer_norm_epsilon", 1e-6));
  const int heads = config.size(key_or_alias(config, "num_heads", "num_attention_heads"), 8);
  s.shape = {heads, heads, read_head_size(config, key_or_alias(config, "d_kv", "head_dim"), 64, heads), /*scale=*/1};

  s.buckets = {config.size("relative_attention_num_buckets", 32),
               config.size("relative_attention_max_distance", 128, kMaxT5Distance)};
  if (s.buckets.count < 4) config.reject("relative_attention_num_buckets", "it must be at least 4");
  if (s.buckets.max_distance <= s.buckets.count / 2) {
    config.reject("relative_attention_max_distance",
                  fmt::format("it must be above half of the {} buckets", s.buckets.count));
  }

  // Later configs spell out the two keys that transformers derives from this one, and those then win.
  constexpr std::string_view kGated = "gated-";
  const std::string form = config.text("feed_forward_proj", "relu");
  const std::string function =
      form == "gated-gelu" ? "gelu_new" : form.substr(form.starts_with(kGated) ? kGated.size() : 0);
  s.gated = config.flag("is_gated_act", form.starts_with(kGated));
  s.activation = config.has("dense_act_fn") ? read_activation(config, "dense_act_fn", function)
                                            : activation_named(function, config, "feed_forward_proj");
  return s;
}

AttentionBlock t5_attention(const Module& module, const T5Settings& s, const Locality& locality) {
  const LinearShape in{s.shape.heads * s.shape.head_size, s.hidden};
  return {.qkv = Qkv{module["q"].linear(in), module["k"].linear(in), module["v"].linear(in)},
          .output = module["o"].linear({s.hidden, in.outputs}),
          .shape = s.shape,
          .locality = locality};
}

FeedForwardBlock t5_mlp(const Module& module, const T5Settings& s) {
  const LinearShape up{s.ffn, s.hidden};
  const Projection down = module["wo"].linear({s.hidden, s.ffn});
  if (!s.gated) return {module["wi"].linear(up), down, s.activation};
  return {module["wi_1"].linear(up), down, s.activation, module["wi_0"].linear(up)};
}

/// A decoder if it has a source. All layers use the first one's bias.
ValueId t5_layers(ProgramBuilder& b, ValueId x, std::optional<ValueId> source, const Module& blocks, int layers,
                  const T5Settings& s) {
  const Weight biases =
      blocks[0]["layer"][0]["SelfAttention"]["relative_attention_bias"].embedding(s.buckets.count, s.shape.heads);
  const Locality locality{.distance_bias = biases.gather_rows(s.buckets.by_distance(/*both_ways=*/!source))};
  const auto norm = [&](const Module& part) { return b.norm(x, part["layer_norm"].rms_norm(s.hidden, s.epsilon)); };
  for (int i = 0; i < layers; ++i) {
    const Module parts = blocks[i]["layer"];
    const Module last = parts[source ? 2 : 1];
    x = b.add(attend(b, norm(parts[0]), t5_attention(parts[0]["SelfAttention"], s, locality)), x);
    if (source) x = b.add(attend_to(b, norm(parts[1]), *source, t5_attention(parts[1]["EncDecAttention"], s, {})), x);
    x = b.add(feed_forward(b, norm(last), t5_mlp(last["DenseReluDense"], s)), x);
  }
  return x;
}

Weight scaled_gain(const Weight& gain, double factor) {
  std::vector<float> values = gain.to_floats();
  for (float& value : values) value = static_cast<float>(value * factor);
  return Weight::from_values({gain.name(), DType::kF32, gain.rows(), 1}, values);
}

}  // namespace

Program build_t5(const Config& config, const Module& root) {
  const T5Settings s = read_t5_settings(config);
  const int encoder_layers = config.size(key_or_alias(config, "num_layers", "num_hidden_layers"), 6, kMaxLayers);
  const int decoder_layers = config.size("num_decoder_layers", config.size("num_layers", 6, kMaxLayers), kMaxLayers);
  // Whatever this flag says, a stored lm_head is used, and `shared` stands in for a missing one.
  const bool flagged_tied = config.flag("tie_word_embeddings", true);
  const EncoderDecoderTables tokens = read_shared_tables(
      root, root["lm_head"], {config.size("vocab_size", 32128), s.hidden, flagged_tied || root["shared"].has_weight()});
  const auto last_norm = [&](std::string_view stack) {
    return root[stack]["final_layer_norm"].rms_norm(s.hidden, s.epsilon);
  };

  ProgramBuilder b;
  ValueId source =
      t5_layers(b, b.embed_tokens(tokens.encoder, Rows::kSource), {}, root["encoder"]["block"], encoder_layers, s);
  source = b.norm(source, last_norm("encoder"));
  const ValueId x = t5_layers(b, b.embed_tokens(tokens.decoder), source, root["decoder"]["block"], decoder_layers, s);
  Normalization output_norm = last_norm("decoder");
  if (config.flag("scale_decoder_outputs", flagged_tied))
    output_norm.gain = scaled_gain(output_norm.gain, 1 / std::sqrt(s.hidden));
  const ValueId logits = b.linear(b.norm(b.pick_rows(x), output_norm), {tokens.output});
  return b.finish(logits, {.max_context = kMaxContext, .usual_context = kUsualT5Context});
}

}  // namespace unspool
