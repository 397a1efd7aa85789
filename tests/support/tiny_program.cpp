#include "support/tiny_program.h"

#include <algorithm>
#include <cmath>
#include <initializer_list>
#include <limits>
#include <string_view>

#include "base/arithmetic.h"
#include "base/fail.h"
#include "models/model.h"

namespace unspool::test {
namespace {

using Use = TensorRequest::Use;

/// Stored values, unlike RandomTensors', so that no back end may substitute its own.
class SeededTensors final : public TensorSource {
 public:
  explicit SeededTensors(const TinyModel& model) : model_(model) {}

  /// Marian's positions would otherwise be computed in f32, whatever the format of the rest.
  bool contains(const std::string& name) const override {
    return name == "final_logits_bias" || name.ends_with("embed_positions.weight");
  }

  Weight get(const TensorRequest& request) const override {
    const Weight::Layout layout = request.layout(model_.dtype);
    std::vector<float> values = Weight::random(layout, fill_for(request)).to_floats();
    const bool is_token_table = request.name.ends_with("wte.weight") || request.name.ends_with("embed_tokens.weight") ||
                                request.name.ends_with("shared.weight");
    if (is_token_table && model_.poisoned_token) {
      std::fill_n(values.begin() + *model_.poisoned_token * layout.columns, layout.columns,
                  std::numeric_limits<float>::quiet_NaN());
    }
    return Weight::from_values(layout, values);
  }

 private:
  RandomFill fill_for(const TensorRequest& request) const {
    const std::uint64_t seed = std::hash<std::string>{}(request.name + std::to_string(model_.seed));
    if (request.use == Use::kGain) return {seed, 1, 0.5F};
    if (request.use == Use::kBias) return {seed, 0, 0.5F};
    float deviation = request.use == Use::kEmbedding ? 2 : 1.25F;
    // T5 does not scale its scores.
    if (request.name.ends_with("Attention.q.weight")) deviation /= std::sqrt(static_cast<float>(model_.head_size));
    return {seed, 0, deviation * std::sqrt(3 / static_cast<float>(request.inputs()))};
  }

  const TinyModel& model_;
};

bool is_one_of(const TinyModel& model, std::initializer_list<std::string_view> families) {
  return std::ranges::count(families, model.family) > 0;
}

std::string sizes_of(const TinyModel& model) {
  if (model.family == "t5") {
    return fmt::format(R"("num_layers": {}, "d_model": {}, "num_heads": {}, "d_kv": {}, "d_ff": {})", model.layers,
                       model.hidden, model.heads, model.head_size, model.ffn);
  }
  if (is_one_of(model, {"bart", "marian"})) {
    return fmt::format(R"("encoder_layers": {0}, "decoder_layers": {0}, "d_model": {1}, "encoder_attention_heads": {2},
                          "decoder_attention_heads": {2}, "encoder_ffn_dim": {3}, "decoder_ffn_dim": {3},
                          "max_position_embeddings": {4})",
                       model.layers, model.heads * model.head_size, model.heads, model.ffn, model.context);
  }
  if (is_one_of(model, {"llama", "qwen2", "mistral", "qwen3"})) {
    return fmt::format(R"("num_hidden_layers": {}, "hidden_size": {}, "num_attention_heads": {},
                          "num_key_value_heads": {}, "head_dim": {}, "intermediate_size": {},
                          "max_position_embeddings": {})",
                       model.layers, model.hidden, model.heads, model.kv_heads, model.head_size, model.ffn,
                       model.context);
  }
  const int heads = model.family == "codegen" ? round_up(model.heads, 4) : model.heads;
  return fmt::format(R"("n_layer": {}, "n_embd": {}, "n_head": {}, "n_inner": {}, "n_positions": {}, "rotary_dim": {})",
                     model.layers, heads * model.head_size, heads, model.ffn, model.context,
                     round_up(model.head_size / 2, 2));
}

}  // namespace

Program tiny_program(const TinyModel& model) {
  const bool tied = !model.poisoned_token && model.tied.value_or(is_one_of(model, {"gpt2", "qwen2", "bart", "marian"}));
  const std::string config =
      fmt::format(R"({{"model_type": "{}", "vocab_size": {}, "tie_word_embeddings": {}, {}{}{}}})", model.family,
                  model.vocabulary, tied, sizes_of(model), model.extra_config.empty() ? "" : ", ", model.extra_config);
  return build_program(Config::parse(config, "tiny config"), SeededTensors(model));
}

}  // namespace unspool::test
