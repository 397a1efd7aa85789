// What tiny_checkpoints_test.cpp cannot show of the families in kNewerFamilies: their defaults, refusals and fusion.

#include <algorithm>
#include <cmath>
#include <map>
#include <nlohmann/json.hpp>
#include <set>

#include "backend/reference/reference_backend.h"
#include "base/arithmetic.h"
#include "checkpoint/random_tensors.h"
#include "models/model.h"
#include "program/plan.h"
#include "support/driver.h"
#include "support/expect_error.h"
#include "support/scratch_folder.h"
#include "support/tiny_program.h"

namespace unspool::test {
namespace {

/// Counts the numbers that a family asks for.
class CountingTensors final : public TensorSource {
 public:
  bool contains(const std::string& /*name*/) const override { return false; }
  Weight get(const TensorRequest& request) const override {
    Weight weight = RandomTensors(DType::kBF16).get(request);
    numbers += weight.rows() * weight.columns();
    return weight;
  }

  mutable std::int64_t numbers = 0;
};

Config settings_of(const std::string& family, const std::string& members) {
  return Config::parse(fmt::format(R"({{"model_type": "{}", {}}})", family, members), "config.json");
}

TEST(NewerFamilies, MissingKeysTakeTransformersDefaults) {
  struct Defaults {
    /// transformers' num_parameters() with 6 layers, plus the buffers that are trained.
    std::int64_t numbers;
    int layers;
    int context;
  };
  const std::map<std::string, Defaults> families = {{"deepseek_v3", {38'125'673'472 + 3 * 256, 61, 4096}},
                                                    {"gemma3_text", {1'071'328'512, 26, 131072}},
                                                    {"gemma4_text", {1'498'621'440 + 6, 30, 131072}},
                                                    {"glm4_moe_lite", {3'895'625'216 + 5 * 64, 47, 202752}},
                                                    {"gpt_oss", {20'436'750'912, 36, 131072}},
                                                    {"granite", {1'476'448'256, 32, 2048}},
                                                    {"granitemoe", {7'157'829'632, 32, 2048}},
                                                    {"mixtral", {8'969'768'960, 32, 131072}},
                                                    {"phi3", {876'518'400, 32, 4096}},
                                                    {"qwen3_5_text", {3'336'000'960, 32, 32768}},
                                                    {"qwen3_5_moe_text", {6'066'871'744, 40, 32768}},
                                                    {"qwen3_moe", {4'304'431'872, 24, 32768}},
                                                    {"qwen3_next", {10'507'066'816, 48, 32768}}};
  const auto mixes_tokens = [](const Operation& each) {
    return std::holds_alternative<op::Attention>(each) || std::holds_alternative<op::DeltaNet>(each) ||
           std::holds_alternative<op::LatentAttention>(each);
  };
  for (const auto& [family, defaults] : families) {
    const CountingTensors tensors;
    build_program(settings_of(family, R"("num_hidden_layers": 6)"), tensors);
    EXPECT_EQ(tensors.numbers, defaults.numbers) << family;
    const Program narrow = build_program(
        settings_of(family,
                    R"("hidden_size": 256, "intermediate_size": 8, "num_experts": 16, "num_local_experts": 16)"),
        tensors);
    EXPECT_EQ(std::ranges::count_if(narrow.operations, mixes_tokens), defaults.layers) << family;
    EXPECT_EQ(narrow.max_context, defaults.context) << family;
  }
}

TEST(NewerFamilies, RefuseByNameWhatTheyDoNotCompute) {
  const std::vector<std::array<std::string, 3>> cases = {
      {"deepseek_v3", R"("scoring_func": "softmax")", "scoring_func is"},
      {"deepseek_v3", R"("topk_method": "greedy")", "topk_method is"},
      {"deepseek_v3", R"("moe_layer_freq": 2)", "moe_layer_freq is 2"},
      {"deepseek_v3", R"("n_group": 7)", "n_group is 7"},
      {"deepseek_v3", R"("topk_group": 9)", "topk_group is 9"},
      {"deepseek_v3", R"("n_group": 128, "topk_group": 3)", "topk_group is 3"},
      {"deepseek_v3", R"("num_key_value_heads": 8)", "num_key_value_heads is 8"},
      {"deepseek_v3", R"("qk_rope_head_dim": 7)", "qk_rope_head_dim is 7"},
      {"deepseek_v3", R"("n_shared_experts": 2000000000)", "n_shared_experts is"},
      {"glm4_moe_lite", R"("head_dim": 32)", "head_dim is 32"},
      {"glm4_moe_lite", R"("mlp_layer_types": ["dense"])", "mlp_layer_types is"},
      {"gpt_oss", R"("swiglu_alpha": 1)", "swiglu_alpha is 1"},
      {"gpt_oss", R"("swiglu_limit": 0)", "swiglu_limit is 0"},
      {"granite", R"("logits_scaling": 0)", "logits_scaling is 0"},
      {"mixtral", R"("num_experts_per_tok": 9)", "num_experts_per_tok is 9"},
      {"mixtral", R"("num_local_experts": 1025)", "num_local_experts is 1025"},
      {"qwen3_moe", R"("quantization_config": {"quant_method": "mxfp4"})", "quantization_config.quant_method is"},
      {"qwen3_next", R"("hidden_act": "gelu")", "hidden_act is"},
      {"qwen3_next", R"("linear_num_key_heads": 5)", "linear_num_key_heads is 5"},
      {"qwen3_next", R"("num_hidden_layers": 1, "layer_types": ["sliding_attention"])", "layer_types is"},
      {"qwen3_5", R"("text_config": {"attn_output_gate": false})", "text_config.attn_output_gate is false"},
      {"qwen3_5", R"("text_config": {"per_layer_config": {"0": {}}})", "text_config.per_layer_config is"},
      {"qwen3_5_text", R"("output_gate_type": "sigmoid")", "output_gate_type is"},
      {"phi3", R"("rope_scaling": {"type": "linear", "factor": 2})", "rope_scaling.type is"},
      {"phi3", R"("rope_scaling": {"type": "yarn", "short_factor": [1]})", "rope_scaling.short_factor is [1]"},
      {"phi3", R"("head_dim": 2, "rope_scaling": {"type": "su", "short_factor": [0]})", "rope_scaling.short_factor"},
      {"gemma3_text", R"("use_bidirectional_attention": true)", "use_bidirectional_attention is true"},
      {"gemma3_text", R"("rope_scaling": {"rope_type": "dynamic"})", "rope_scaling.rope_type is"},
      {"gemma3_text", R"("partial_rotary_factor": 0.5)", "partial_rotary_factor is 0.5"},
      {"gemma4_text", R"("use_bidirectional_attention": "all")", "use_bidirectional_attention is"},
      {"gemma4_text", R"("per_layer_config": {"5": {"intermediate_size": 3}})", "per_layer_config.5.intermediate"},
      {"gemma4_text", R"("per_layer_config": {"30": {}})", "per_layer_config.30 is"},
      {"gemma4_text", R"("num_kv_shared_layers": 25)", "num_kv_shared_layers is 25"},
      {"gemma4_text", R"("vocab_size_per_layer_input": 9)", "vocab_size_per_layer_input is 9"},
      {"gemma4_text", R"("enable_moe_block": true)", "num_experts is missing"},
      {"llama_text", R"("a": 1)", "model_type is"}};
  for (const auto& each : cases) {
    const auto build = [&] { build_program(settings_of(each[0], each[1]), RandomTensors(DType::kBF16)); };
    EXPECT_TRUE(fails_with(build, {"config.json: " + each[2]})) << each[0] << each[1];
  }
}

/// The kind of each stage.
std::string stages_of(const Program& program) {
  constexpr std::array kNames = {"embed", "norm",        "linear",  "attention", "pick",  "cache",  "cross", "each",
                                 "heads", "head_linear", "experts", "delta",     "write", "attend", "latent"};
  std::string text;
  for (const fused::Stage& stage : fuse(program).stages) {
    text.append(text.empty() ? "" : " ").append(kNames.at(stage.index()));
  }
  return text;
}

TEST(NewerFamilies, Fuse) {
  const std::string attention = " norm attention linear";
  const std::string gated = " norm attention linear each linear";
  const std::string delta = " norm linear delta linear";
  const std::string latent =
      " norm linear norm linear head_linear linear heads linear linear heads norm latent head_linear linear";
  const std::string mlp = " norm linear linear";
  const std::string experts = " norm linear experts";
  const std::string gemma = attention + " norm" + mlp + " norm";
  const std::string gemma_experts = attention + " norm" + mlp + " norm linear norm experts norm norm norm";
  const std::string end = " pick norm linear";
  const std::string last_mlp = " pick" + mlp + " norm linear";
  const std::map<std::string, std::string> outlines = {{"granite", attention + mlp + attention + last_mlp},
                                                       {"granitemoe", attention + experts + attention + experts + end},
                                                       {"mixtral", attention + experts + attention + experts + end},
                                                       {"qwen3_moe", attention + experts + attention + experts + end},
                                                       {"qwen3_5", delta + mlp + gated + last_mlp},
                                                       {"qwen3_5_moe", delta + experts + gated + experts + end},
                                                       {"qwen3_next", delta + experts + gated + experts + end},
                                                       {"gpt_oss", attention + experts + attention + experts + end},
                                                       {"gemma3", gemma + gemma + end},
                                                       {"gemma4", gemma_experts + gemma_experts + end + " each"},
                                                       {"phi3", attention + mlp + attention + mlp + end},
                                                       {"glm4_moe_lite", latent + mlp + latent + experts + end},
                                                       {"deepseek_v3", latent + mlp + latent + experts + end}};
  for (const char* family : kNewerFamilies) {
    EXPECT_EQ(stages_of(tiny_program({.family = family})), "embed" + outlines.at(family)) << family;
  }

  const std::string rest = " linear norm" + mlp + " norm linear each linear norm";
  const std::string owner = " norm linear heads linear heads linear heads write attend" + rest;
  const std::string sharer = " norm linear heads attend" + rest;
  EXPECT_EQ(stages_of(tiny_program({.family = "gemma4", .layers = 4, .extra_config = kSmallGemma4})),
            "embed linear embed heads each" + owner + owner + sharer + sharer + end + " each");
}

/// The reference's greedy choice after each token.
std::vector<Choice> choices_after(const Program& program, const std::vector<TokenId>& tokens) {
  const int length = static_cast<int>(tokens.size());
  const auto backend = reference::make_backend(program, {.context = length});
  Script script{tokens, length};
  for (int i = 0; i < length; ++i) script.picks.push_back({.offset = i});
  script.pages = script.window_pages = page_range(0, ceil_div(length, backend->capacity().page_tokens));
  return run_alone(*backend, script);
}

testing::AssertionResult is_neither_flat_nor_saturated(const Program& program) {
  double mean = 0;
  for (const Choice& choice : choices_after(program, {1, 2, 3, 5, 8, 13, 21, 34})) mean += choice.logprob / 8;
  return testing::AssertionResult(mean > 1 - std::log(program.vocabulary()) && mean < -0.3) << mean;
}

TEST(NewerFamilies, RandomWeightsGiveLogitsNeitherFlatNorSaturated) {
  for (const std::string family : kNewerFamilies) {
    EXPECT_TRUE(is_neither_flat_nor_saturated(tiny_program({.family = family}))) << family;
    EXPECT_TRUE(is_neither_flat_nor_saturated(random_model("tests/data/tiny/" + family + "/config.json").program))
        << family;
  }
  EXPECT_TRUE(is_neither_flat_nor_saturated(tiny_program({.family = "gpt_oss", .mxfp4 = true})));
  EXPECT_TRUE(is_neither_flat_nor_saturated(tiny_program({.family = "phi3", .short_context = 24})));
  EXPECT_TRUE(
      is_neither_flat_nor_saturated(tiny_program({.family = "gemma4", .layers = 4, .extra_config = kSmallGemma4})));
}

TEST(NewerFamilies, TheLastRouterOfADeepRandomModelSpreadsItsTokens) {
  constexpr int kExperts = 32;
  const ScratchFolder folder;
  for (const char* name : {"qwen3_moe", "gemma4-text"}) {
    Json config = read_json_file(fmt::format("tests/data/tiny/{}/config.json", name));
    for (const char* each_layer : {"layer_types", "per_layer_config"}) config.erase(each_layer);
    config.update({{"num_experts", kExperts},
                   {"vocab_size", kExperts},
                   {"num_hidden_layers", 30},
                   {"hidden_size", 64},
                   {"global_head_dim", 8},
                   {"enable_moe_block", true},
                   {"top_k_experts", 2},
                   {"moe_intermediate_size", 4}});
    folder.write("config.json", config.dump());

    // The router's logits become the program's, so that a greedy choice is a token's first expert.
    Program program = random_model(folder.path() / "config.json").program;
    while (!std::holds_alternative<op::Experts>(program.operations.back())) program.operations.pop_back();
    program.operations.back() = op::PickRows{std::get<op::Experts>(program.operations.back()).logits};
    program.values.resize(program.operations.size());
    program.values.back() = {Rows::kPicked, kExperts};
    std::set<TokenId> firsts;
    for (const Choice& choice : choices_after(program, page_range(0, kExperts))) firsts.insert(choice.token);
    // Even draws reach 20 experts, with a deviation of 2.
    EXPECT_GE(firsts.size(), 16) << name;
  }
}

TEST(NewerFamilies, EachRandomExpertHasItsOwnSeed) {
  for (const std::string family : {"granitemoe", "gpt_oss", "qwen3_5_moe"}) {
    std::set<std::vector<float>> distinct;
    std::size_t count = 0;
    for (const fused::Stage& stage : fuse(random_model("tests/data/tiny/" + family + "/config.json").program).stages) {
      const auto* experts = std::get_if<fused::Experts>(&stage);
      if (experts == nullptr) continue;
      for (const auto* projections : {&experts->gate_up, &experts->down}) {
        for (const Projection& each : *projections) {
          EXPECT_EQ(each.weight.format().has_value(), family == "gpt_oss");
          distinct.insert(each.weight.to_floats());
          ++count;
        }
      }
    }
    EXPECT_GT(count, 0);
    EXPECT_EQ(distinct.size(), count) << family;
  }
}

TEST(NewerFamilies, StoredMxfp4StaysAtFourBitsAndIsChecked) {
  const Program program = load_model("tests/data/tiny/gpt_oss").program;
  static constexpr quant::WeightFormat kMxfp4{quant::FormatId::kMxfp4};
  const auto is_mxfp4 = [](const Operation& each) {
    const auto* experts = std::get_if<op::Experts>(&each);
    return experts != nullptr && experts->experts.back().gate.weight.format() == kMxfp4 &&
           experts->experts.back().down.weight.format() == kMxfp4;
  };
  EXPECT_EQ(std::ranges::count_if(program.operations, is_mxfp4), 2);

  const ScratchFolder folder;
  std::filesystem::copy("tests/data/tiny/gpt_oss/model.safetensors", folder.path());
  Json config = read_json_file("tests/data/tiny/gpt_oss/config.json");
  config["num_local_experts"] = 4;
  folder.write("config.json", config.dump());
  EXPECT_TRUE(
      fails_with([&] { load_model(folder.path()); }, {"gate_up_proj_blocks", "[3, 128, 1, 16]", "[4, 128, 1, 16]"}));
}

TEST(NewerFamilies, LongropeSwitchesOnlyWhereTheContextIsLonger) {
  EXPECT_EQ(load_model("tests/data/tiny/phi3-long").program.short_context, 36);
  EXPECT_EQ(tiny_program({.family = "phi3", .context = 24, .short_context = 24}).short_context, 0);
}

TEST(NewerFamilies, TheTopOfAMultimodalConfigWinsOverItsText) {
  const ScratchFolder folder;
  folder.write("config.json", R"({"eos_token_id": [1, 9], "bos_token_id": null,
                                  "text_config": {"eos_token_id": 1, "bos_token_id": 2, "dtype": "bfloat16"}})");
  const Config config = read_model_config(folder.path() / "config.json");
  EXPECT_EQ(config.counts("eos_token_id"), (std::vector<std::int64_t>{1, 9}));
  EXPECT_EQ(config.count("bos_token_id", 0), 2);
  EXPECT_EQ(config.declared_type(), DType::kBF16);
}

}  // namespace
}  // namespace unspool::test
