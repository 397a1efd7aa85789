#include <cmath>
#include <vector>

#include "models/families.h"
#include "models/families/gemma4/settings.h"
#include "models/layers/experts.h"
#include "models/settings.h"

namespace unspool {
namespace {

class Gemma4Writer {
 public:
  explicit Gemma4Writer(const Gemma4Settings& s) : s_(s), attentions_(s.layers) {}

  Program write(const Module& root) {
    const TokenTables tables = read_text_tables(root, {s_.vocabulary, s_.hidden, s_.tied});
    ValueId x = b_.embed_tokens(tables.embedding, Rows::kTokens, s_.embedding_scale);
    const ValueId inputs = s_.layer_input > 0 ? all_layer_inputs(x, tables.body) : x;
    for (int i = 0; i < s_.layers; ++i) {
      const Module layer = tables.body["layers"][i];
      x = b_.add(
          norm(attention(norm(x, layer["input_layernorm"]), layer["self_attn"], i), layer["post_attention_layernorm"]),
          x);
      x = b_.add(norm(mlp(x, layer, i), layer["post_feedforward_layernorm"]), x);
      if (s_.layer_input > 0) x = b_.add(norm(layer_input(x, inputs, layer, i), layer["post_per_layer_input_norm"]), x);
      x = b_.scale(x, layer.tensor({"layer_scalar", {1}, Use::kGain}).to_floats().front());
    }
    return finish_llama(b_, b_.pick_rows(x), tables, s_);
  }

 private:
  using Use = TensorRequest::Use;

  ValueId norm(ValueId x, const Module& module) { return b_.norm(x, s_.read_norm(module, s_.hidden)); }
  Normalization with_gain(const Weight& gain) const { return {op::Norm::Kind::kRms, gain, std::nullopt, s_.epsilon}; }
  float root_of_hidden() const { return std::sqrt(static_cast<float>(s_.hidden)); }

  ValueId attention(ValueId x, const Module& module, int index) {
    const Gemma4Layer& layer = s_.each_layer[index];
    const auto& [heads, kv_heads, size, scale] = layer.attention;
    const Projection query = module["q_proj"].linear({heads * size, s_.hidden, s_.qkv_bias});
    const Projection output = module["o_proj"].linear({s_.hidden, heads * size, s_.output_bias});
    // This gain stands in for the usual scale of the scores.
    const Normalization query_norm =
        with_gain(module["q_norm"].tensor({"weight", {size}, Use::kGain, usual_attention_scale(size)}));
    if (layer.owner) {
      const ValueId queries = b_.rotary(b_.norm_heads(b_.linear(x, query), query_norm), layer.rotary);
      return b_.linear(b_.shared_attention(queries, attentions_[*layer.owner]), output);
    }
    const LinearShape key_shape{kv_heads * size, s_.hidden, s_.qkv_bias};
    const Projection key = module["k_proj"].linear(key_shape);
    const AttentionBlock block{
        .qkv = {query, key, layer.keys_are_values ? key : module["v_proj"].linear(key_shape)},
        .output = output,
        .shape = layer.attention,
        .rotary = layer.rotary,
        .locality = {s_.window_of(index)},
        .query_norm = query_norm,
        .key_norm = s_.read_norm(module["k_norm"], size),
        .value_norm = with_gain(Weight::from_values({"ones", DType::kF32, size, 1}, std::vector<float>(size, 1)))};
    attentions_[index] = attend_heads(b_, x, x, block);
    return b_.linear(attentions_[index], output);
  }

  /// Experts run beside the dense network, and their router has a norm of its own.
  ValueId mlp(ValueId x, const Module& layer, int index) {
    const FeedForwardBlock block = read_gated_mlp(layer["mlp"], {s_.each_layer[index].ffn, s_.hidden}, s_.activation);
    const ValueId dense = feed_forward(b_, norm(x, layer["pre_feedforward_layernorm"]), block);
    if (s_.routing.experts == 0) return dense;

    const Module router = layer["router"];
    Routing routing = s_.routing;
    routing.expert_scales = router.tensor({"per_expert_scale", {routing.experts}, Use::kGain});
    const Normalization router_norm = with_gain(router.tensor({"scale", {s_.hidden}, Use::kGain, root_of_hidden()}));
    const ValueId logits = b_.linear(b_.norm(x, scaled_norm(router_norm, 1 / root_of_hidden())),
                                     router["proj"].linear({routing.experts, s_.hidden}));
    const ValueId routed = b_.experts({norm(x, layer["pre_feedforward_layernorm_2"]),
                                       logits,
                                       routing,
                                       {s_.activation},
                                       read_experts(layer["experts"], {routing.experts, s_.hidden, s_.expert_width})});
    const ValueId normed = norm(dense, layer["post_feedforward_layernorm_1"]);
    return b_.add(norm(routed, layer["post_feedforward_layernorm_2"]), normed);
  }

  /// For each layer, a projection of the embedding plus a row of a second table, times sqrt(1/2).
  ValueId all_layer_inputs(ValueId x, const Module& body) {
    const int width = s_.layers * s_.layer_input;
    const float half = std::sqrt(0.5F);
    x = b_.scale(b_.linear(x, body["per_layer_model_projection"].linear({width, s_.hidden})), 1 / root_of_hidden());
    x = b_.norm_heads(x, scaled_norm(s_.read_norm(body["per_layer_projection_norm"], s_.layer_input), half));
    const Weight table = body["embed_tokens_per_layer"].embedding(s_.layer_vocabulary, width);
    return b_.add(x, b_.embed_tokens(table, Rows::kTokens, half * std::sqrt(static_cast<float>(s_.layer_input))));
  }

  ValueId layer_input(ValueId x, ValueId inputs, const Module& layer, int index) {
    x = b_.activate(b_.linear(x, layer["per_layer_input_gate"].linear({s_.layer_input, s_.hidden})), s_.activation);
    x = b_.multiply(x, b_.slice(inputs, index * s_.layer_input, s_.layer_input));
    return b_.linear(x, layer["per_layer_projection"].linear({s_.hidden, s_.layer_input}));
  }

  const Gemma4Settings& s_;
  ProgramBuilder b_;
  /// Each layer's attention, for the later layers that read its cache.
  std::vector<ValueId> attentions_;
};

}  // namespace

Program build_gemma4(const Config& config, const Module& root) {
  const Gemma4Settings s = read_gemma4_settings(text_config_of(config));
  return Gemma4Writer(s).write(root);
}

}  // namespace unspool
