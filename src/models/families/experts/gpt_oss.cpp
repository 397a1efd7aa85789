#include "models/families.h"
#include "models/families/llama.h"
#include "models/layers/experts.h"
#include "models/layers/sliding_window.h"
#include "models/settings.h"

namespace unspool {
namespace {

/// In 16 bits the stacks are transposed, and in MXFP4 they are not. Gates are the even outputs, and their partners the
/// odd.
Experts read_oss_experts(const Module& module, const ExpertShape& shape) {
  using Use = TensorRequest::Use;
  // GGUF, and other quantisers than gpt-oss's own, make a module of each expert.
  if (module[0]["gate_proj"].has_weight()) return read_experts(module, {shape.count, shape.hidden, shape.width, true});
  const auto read = [&](const std::string& name, int outputs, int inputs) {
    const bool is_packed = module.is_packed(name);
    const std::vector<Weight> weights =
        is_packed ? module.stack({name, {shape.count, outputs, inputs}})
                  : module.stack({name, {shape.count, inputs, outputs}, Use::kTransposedMatrix});
    const std::vector<Weight> biases = module.stack({name + "_bias", {shape.count, outputs}, Use::kBias});
    std::vector<Projection> projections;
    projections.reserve(shape.count);
    for (int i = 0; i < shape.count; ++i)
      projections.push_back({is_packed ? weights[i] : weights[i].transposed(), biases[i]});
    return projections;
  };
  const std::vector<Projection> gate_up = read("gate_up_proj", 2 * shape.width, shape.hidden);
  const std::vector<Projection> down = read("down_proj", shape.hidden, shape.width);
  Experts experts;
  for (int i = 0; i < shape.count; ++i) {
    const std::vector<Projection> parts = split_runs(gate_up[i], {1, 1});
    experts.push_back({parts[0], parts[1], down[i]});
  }
  return experts;
}

}  // namespace

/// Llama's layers, with sinks, a window in every other one, and experts that have biases and clamp their gates.
Program build_gpt_oss(const Config& config, const Module& root) {
  const Config usual_rope = Config::parse(R"({"rope_parameters": {"rope_type": "yarn", "factor": 32, "truncate": false,
                                              "original_max_position_embeddings": 4096}})",
                                          "gpt_oss");
  LlamaSettings s = read_llama_settings(config.with_defaults(usual_rope), {.vocabulary = 201088,
                                                                           .context = 131072,
                                                                           .layers = 36,
                                                                           .hidden = 2880,
                                                                           .ffn = 2880,
                                                                           .heads = 64,
                                                                           .kv_heads = 8,
                                                                           .head_size = 64,
                                                                           .epsilon = 1e-5,
                                                                           .rope = {.theta = 150000}});
  s.qkv_bias = s.output_bias = config.flag("attention_bias", true);
  s.windows = windows_of(config, read_layer_kinds(config, s.layers, "sliding_attention", 2), read_window(config, 128));
  const Routing routing =
      read_routing(config, {key_or_alias(config, "num_local_experts", "num_experts"), 128}, {"num_experts_per_tok", 4});
  if (config.number("swiglu_alpha", 1.702) != 1.702) config.reject("swiglu_alpha", "only 1.702 is implemented");
  const Gating gating{.limit = static_cast<float>(config.positive("swiglu_limit", 7))};

  const auto attention = [&](ProgramBuilder& b, ValueId x, const Module& layer, int index) {
    AttentionBlock block = llama_attention(layer, s, index);
    block.locality.sinks = layer["self_attn"].tensor({"sinks", {s.attention.heads}, TensorRequest::Use::kBias});
    return attend(b, x, block);
  };
  const auto mlp = [&](ProgramBuilder& b, ValueId x, const Module& layer, int /*index*/) {
    const Experts experts = read_oss_experts(layer["mlp.experts"], {routing.experts, s.hidden, s.ffn});
    return mix_experts(b, x, {layer["mlp.router"].linear({routing.experts, s.hidden, true}), routing, gating, experts});
  };
  return build_llama_variant(root, s, {attention, mlp});
}

}  // namespace unspool
