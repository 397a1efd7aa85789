// What a quantization_config may declare, and the random weights that it gives.

#include <algorithm>
#include <map>
#include <utility>

#include "checkpoint/random_tensors.h"
#include "models/model.h"
#include "program/plan.h"
#include "support/expect_error.h"
#include "support/scratch_folder.h"

namespace unspool::test {
namespace {

using quant::FormatId;
using quant::WeightFormat;

Config model_with(const std::string& settings, const std::string& family = "llama") {
  return Config::parse(
      fmt::format(R"({{"model_type": "{}", "dtype": "bfloat16", "num_hidden_layers": 1, "vocab_size": 16,
                                       "hidden_size": 256, "intermediate_size": 256, "moe_intermediate_size": 256,
                                       "num_experts": 8, "quantization_config": {{{}}}}})",
                  family, settings),
      "config.json");
}

RandomTensors tensors_of(const Config& model) { return RandomTensors(DType::kBF16, read_quantisation_config(model)); }

std::string one_group(const std::string& weights) {
  return R"("quant_method": "compressed-tensors", "config_groups": {"g": {"targets": ["Linear"], "weights": {)" +
         weights + "}}}";
}

TEST(QuantisationConfig, RefusesByNameWhatIsNotRead) {
  const std::string awq = R"("quant_method": "awq", )";
  const std::string fp8 = R"("quant_method": "fp8", )";
  const std::string gptq = R"("quant_method": "gptq", "bits": 4, )";
  const std::string int8 = one_group("") + ", ";
  const std::vector<std::pair<std::string, std::string>> cases = {
      {R"("quant_method": "bitsandbytes")", R"(quant_method is "bitsandbytes", but unspool reads only awq, )"},
      {R"("quant_method": "mxfp4")", R"(quant_method is "mxfp4", but only gpt_oss)"},
      {awq + R"("version": "GEMV")", R"(version is "GEMV")"},
      {awq + R"("version": "marlin")", R"(version is "marlin")"},
      {awq + R"("backend": "llm-awq")", "backend is"},
      {awq + R"("w_bit": 3)", "w_bit is 3"},
      {awq + R"("group_size": 0)", "group_size is 0"},
      {R"("quant_method": "gptq", "bits": 3)", "bits is 3"},
      {gptq + R"("checkpoint_format": "marlin")", R"(checkpoint_format is "marlin")"},
      {gptq + R"("is_marlin_format": true)", "is_marlin_format is true"},
      {gptq + R"("pack_dtype": "int16")", "pack_dtype is"},
      {gptq + R"("rotation": "hadamard")", "rotation is"},
      {gptq + R"("adapter": {"name": "lora"})", "adapter is"},
      {gptq + R"("dynamic": {"+:a": {"bits": 2}})", "dynamic.+:a.bits is 2"},
      {fp8 + R"("fmt": "e5m2")", "fmt is"},
      {fp8 + R"("expert_dtype": "fp4")", "expert_dtype is"},
      {fp8 + R"("weight_block_size": [128])", "weight_block_size is [128]"},
      {fp8 + R"("weight_block_size": [128, 0])", "weight_block_size is [128,0]"},
      {int8 + R"("format": "marlin-24")", R"(format is "marlin-24")"},
      {int8 + R"("format": "dense")", R"(format is "dense")"},
      {int8 + R"("sparsity_config": {"format": "sparse-24-bitmask"})", "sparsity_config.format is"},
      {int8 + R"("transform_config": {"config_groups": {"R1": {}}})", "transform_config.config_groups is"},
      {one_group(R"("num_bits": 2)"), "config_groups.g.weights.num_bits is 2"},
      {one_group(R"("type": "codebook")"), "config_groups.g.weights.type is"},
      {one_group(R"("type": "float", "num_bits": 4, "strategy": "channel")"), "config_groups.g.weights.strategy is"},
      {one_group(R"("type": "float", "symmetric": false)"), "config_groups.g.weights.symmetric is"},
      {one_group(R"("strategy": "group")"), "config_groups.g.weights.group_size is missing"},
      {R"("quant_method": "modelopt", "quant_algo": "W4A8_AWQ")", R"(quant_algo is "W4A8_AWQ")"},
      {R"("quant_algo": "NVFP4", "group_size": 32)", "group_size is 32"},
      {R"("quant_algo": "MIXED_PRECISION", "quantized_layers": {"a": {"quant_algo": "MXFP6"}})",
       "quantized_layers.a.quant_algo"}};
  for (const auto& each : cases) {
    // As before a download.
    const auto build = [&] { build_program(model_with(each.first), RandomTensors(DType::kF32)); };
    EXPECT_TRUE(fails_with(build, {"config.json: quantization_config." + each.second})) << each.first;
  }
}

TEST(QuantisationConfig, MayLieInTextConfigOrInModelOptsOwnFile) {
  const ScratchFolder folder;
  const auto read = [&](const std::string& config) {
    return read_quantisation_config(read_model_config(folder.write("config.json", config)));
  };
  EXPECT_EQ(read("{}").method, QuantMethod::kNone);
  const QuantisationConfig inner = read(
      R"({"text_config": {"dtype": "float16", "quantization_config": {"quant_method": "awq", "version": "GEMM"}}})");
  EXPECT_EQ(inner.method, QuantMethod::kAwq);
  EXPECT_EQ(inner.type, DType::kF16);
  folder.write("hf_quant_config.json", R"({"quantization": {"quant_algo": "NVFP4", "group_size": 16}})");
  EXPECT_EQ(read("{}").schemes, std::vector{kNvfp4Scheme});
  folder.write("hf_quant_config.json", R"({"quantization": {"quant_algo": "W4A16_AWQ"}})");
  EXPECT_TRUE(fails_with([&] { read("{}"); }, {"hf_quant_config.json: quantization.quant_algo is"}));
}

TEST(RandomQuantised, ModulesGetTheFormatsOfARealCheckpoint) {
  using Formats = std::map<std::string, std::optional<WeightFormat>>;
  using enum FormatId;
  const std::map<std::string, Formats> cases = {
      {R"("quant_method": "awq", "modules_to_not_convert": ["self_attn", "model.layers.1."])",
       {{"0.self_attn.q_proj", {}}, {"1.mlp.up_proj", {}}, {"11.mlp.up_proj", {{kW4Zero, 128}}}, {"0.mlp.gate", {}}}},
      {R"("quant_method": "gptq", "bits": 4, "group_size": 32, "dynamic": {"-:.*o_proj": {}, ".*attn": {"bits": 8}})",
       {{"0.self_attn.o_proj", {}}, {"0.self_attn.q_proj", {{kQ80}}}, {"0.mlp.gate_proj", {{kQ40}}}}},
      {R"("quant_method": "fp8", "weight_block_size": [128, 128], "ignored_layers": ["model.language_model.layers.*.a"])",
       {{"0.a", {}}, {"0.ab", {{kFp8, 128}}}, {"0.router.layer", {}}}},
      {one_group(R"("num_bits": 4, "group_size": 32)") + R"(, "ignore": ["re:.*up_proj$", "re:mlp"])",
       {{"0.mlp.up_proj", {}}, {"0.mlp.down_proj", {{kW4Group32}}}}}};
  for (const auto& [settings, formats] : cases) {
    const RandomTensors tensors = tensors_of(model_with(settings));
    EXPECT_FALSE(tensors.get({"lm_head.weight", {8, 256}, TensorRequest::Use::kEmbedding}).format());
    for (const auto& [module, format] : formats) {
      EXPECT_EQ(tensors.get({"model.layers." + module + ".weight", {8, 256}}).format(), format) << settings << module;
    }
  }
  EXPECT_TRUE(
      fails_with([] { tensors_of(model_with(one_group("") + R"(, "ignore": ["re:*"])")); }, {"config.json: * in"}));
}

TEST(RandomQuantised, TheBenchmarkShapesKeepTheirFormats) {
  const std::map<std::string, WeightFormat> shapes = {
      {"awq", {FormatId::kW4Zero, 128}}, {"gptq", {FormatId::kW4, 128}}, {"fp8", {FormatId::kFp8, 128}}};
  for (const auto& [name, format] : shapes) {
    const Program program = random_model("benchmarks/shapes/qwen2.5-coder-7b-" + name + ".json").program;
    int count = 0;
    for (const Operation& operation : program.operations) {
      const auto* linear = std::get_if<op::Linear>(&operation);
      if (linear != nullptr && linear->weight.format() == format) ++count;
    }
    EXPECT_EQ(count, 7 * 28) << name;
    EXPECT_FALSE(std::get<op::Linear>(program.operations.back()).weight.format()) << name;
  }
}

TEST(RandomQuantised, ReorderedGroupsStillFuse) {
  const auto plan_of = [](const std::string& family) {
    const Config model = model_with(R"("quant_method": "gptq", "bits": 4, "desc_act": true)", family);
    return fuse(build_program(model, tensors_of(model)));
  };
  const WeightFormat format{FormatId::kW4, 128};
  const Plan dense = plan_of("llama");
  // The embedding, then norm, gather, attention, gather and output, then pick, norm, gather and two products.
  ASSERT_EQ(dense.stages.size(), 1 + 5 + 5 + 2);
  EXPECT_TRUE(std::get<fused::Elementwise>(dense.stages[2]).columns);
  EXPECT_EQ(std::get<fused::SelfAttention>(dense.stages[3]).weight.format(), format);
  for (const int stage : {5, 9, 10}) EXPECT_EQ(std::get<fused::Linear>(dense.stages[stage]).weight.format(), format);

  const Plan sparse = plan_of("qwen3_moe");
  const auto& experts = std::get<fused::Experts>(sparse.stages.at(8));
  EXPECT_EQ(experts.down.back().weight.format(), format);
  EXPECT_GT(experts.gate_up.back().weight.widened_from(), 4);
}

}  // namespace
}  // namespace unspool::test
