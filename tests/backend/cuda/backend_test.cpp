#include "backend/conformance/conformance.h"
#include "backend/cpu/cpu_backend.h"
#include "backend/cuda/tiers.h"
#include "program/parts.h"
#include "support/pipelines.h"

namespace unspool::test {
namespace {

std::unique_ptr<Backend> make_cuda(const Program& program, const BackendOptions& options) {
  return cuda::make_backend(program, options, 0);
}

std::unique_ptr<Backend> make_with_host_experts(const Program& program, const BackendOptions& options) {
  const Program moved = with_host_experts(program, count_expert_layers(program));
  return cuda::make_backend(moved, options, 0,
                            has_host_experts(moved) ? cpu::make_host_experts(moved, options) : nullptr);
}

/// The logits' deviation is about 2. Tensor cores round activations to 8 or 11 bits a dozen times; simt rounds only the
/// cache.
float tolerance(Tier tier, DType dtype) {
  if (dtype == DType::kF32) return 2e-4F;
  return (dtype == DType::kBF16 ? 0.3F : 0.04F) / (tier == Tier::kSimt ? 2 : 1);
}

ConformanceCase small_case(Tier tier, const std::string& name, const TinyModel& model) {
  ConformanceCase made{.name = std::string(name_of(tier)) + "_" + name, .make_backend = make_cuda, .model = model};
  const DType dtype = tier != Tier::kSimt && model.dtype == DType::kF32 ? DType::kF16 : model.dtype;
  made.options.tier = tier;
  made.tolerance = tolerance(tier, dtype);
  made.skip_reason = [=] { return skip_reason(tier, dtype); };
  if (kOnHarness) {
    made.prompt_tokens = 21;
    made.generated_tokens = 3;
    made.sequences = 3;
    made.chunk_sizes = {7, 16};
    made.slow = true;
  }
  return made;
}

/// The reference quantises the same weights. Only simt adds an error of its own, by making a prompt's inputs bytes.
ConformanceCase quantised_case(Tier tier, Quantisation quantisation, const TinyModel& model) {
  ConformanceCase made = small_case(tier, model.family + "_" + std::string(name_of(quantisation)), model);
  made.options.quantisation = quantisation;
  if (tier == Tier::kSimt) made.tolerance = 0.3F;
  return made;
}

/// The reference rounds the same weights and the same cache. Hopper also rounds a product's inputs to FP8, and where a
/// key or a value lies near the middle of two codes, the two back ends may round it apart.
void add_fp8_cases(std::vector<ConformanceCase>& all, Tier tier) {
  const auto add_cached = [&](const TinyModel& model) -> ConformanceCase& {
    ConformanceCase& made = all.emplace_back(small_case(tier, model.family + "_fp8_cache", model));
    made.options.fp8_cache = true;
    made.tolerance = 0.3F;
    return made;
  };
  if (tier != Tier::kSimt || !kOnHarness) {
    all.push_back(quantised_case(tier, Quantisation::kFp8, {.family = "qwen2", .layers = 2, .dtype = DType::kF16}));
    if (tier == Tier::kWgmma) all.back().tolerance = 1;
  }
  if (tier == Tier::kMma || !kOnHarness)
    add_cached({.family = "llama", .layers = 1, .head_size = 16, .dtype = DType::kF16});
  if (kOnHarness) return;
  add_cached({.family = "gemma4", .head_size = 32, .dtype = DType::kF16});
  ConformanceCase& long_one = add_cached({.family = "qwen3", .head_size = 128, .dtype = DType::kF16});
  long_one.prompt_tokens = 510;
  long_one.chunk_sizes = {15, 257};
}

void add_newer_families(std::vector<ConformanceCase>& all, Tier tier) {
  const auto add = [&](const std::string& suffix, const TinyModel& model) -> ConformanceCase& {
    return all.emplace_back(small_case(tier, model.family + suffix, model));
  };
  // The features cover each kernel. This family adds the fused forms that they lack.
  if (kOnHarness) {
    add("", {.family = "gemma4", .heads = 2, .ffn = 20, .dtype = DType::kF16, .experts = 3}).prompt_tokens = 18;
    all.back().sequences = 2;
    return;
  }
  for (const char* family : kNewerFamilies) {
    add("_f16", {.family = family, .dtype = DType::kF16});
    add("_bf16", {.family = family, .dtype = DType::kBF16}).chunk_sizes = {1, 7, 33};
    if (tier == Tier::kSimt) add("_f32", {.family = family, .steady_routers = false}).chunk_sizes = {1, 7, 33};
  }
  add("_small", {.family = "gemma4", .layers = 4, .dtype = DType::kF16, .extra_config = kSmallGemma4});
  add("_long", {.family = "phi3", .dtype = DType::kF16, .short_context = 24});

  // These chunks reach each kernel of the grouped product, and cross splits, windows and the delta net's stages.
  const auto add_long = [&](const std::string& suffix, const TinyModel& model,
                            std::optional<Quantisation> quantisation = {}) {
    ConformanceCase& made = add("_long_" + suffix, model);
    made.prompt_tokens = 510;
    made.sequences = 3;
    made.chunk_sizes = {1, 3, 15, 64, 100, 300};
    made.options.quantisation = quantisation;
    if (quantisation && tier == Tier::kSimt) made.tolerance = 0.3F;
  };
  const TinyModel wide{.family = "qwen3_moe", .layers = 1, .hidden = 328, .ffn = 200, .dtype = DType::kF16};
  add_long("f16", wide);
  add_long("int8", wide, Quantisation::kInt8);
  add_long("int4", wide, Quantisation::kInt4);
  for (const DType dtype : {tier == Tier::kSimt ? DType::kF32 : DType::kF16, DType::kBF16}) {
    add_long("mxfp4_" + std::string(name_of(dtype)),
             {.family = "gpt_oss", .hidden = 320, .dtype = dtype, .mxfp4 = true});
  }
  add_long("heads", {.family = "gemma4",
                     .heads = 2,
                     .head_size = 256,
                     .dtype = DType::kF16,
                     .extra_config = R"("sliding_window": 270)"});
  add_long("heads", {.family = "qwen3_5",
                     .dtype = DType::kF16,
                     .extra_config = R"("linear_key_head_dim": 128, "linear_value_head_dim": 128)"});
  const TinyModel latent{.family = "glm4_moe_lite",
                         .layers = 1,
                         .heads = 18,
                         .head_size = 64,
                         .dtype = DType::kF16,
                         .extra_config = R"("kv_lora_rank": 512, "qk_rope_head_dim": 64, "v_head_dim": 64)"};
  add_long("latent", latent);
  all.push_back(quantised_case(tier, Quantisation::kInt4, {.family = "deepseek_v3", .dtype = DType::kF16}));
  // So many short prompts have more chunks than one pass holds.
  add("_short_prompts", {.family = "qwen3_5", .dtype = DType::kF16}).sequences = 150;
  all.back().prompt_tokens = 5;
  // At a first token a head reads q.k times v, and its norm magnifies any error where q.k is near 0. Here some are.
  all.back().tolerance *= 3;
  for (const char* family : {"qwen3_5_moe", "gpt_oss", "deepseek_v3"}) {
    add("_crowd", {.family = family, .dtype = DType::kF16}).sequences = 50;
    all.back().chunk_sizes = {7};
  }
}

ConformanceCase in_parts(ConformanceCase made) {
  made.name += "_in_parts";
  made.options.threads = 1;
  made.make_backend = pipeline_of(cpu::make_backend, make_cuda);
  return made;
}

/// The CPU rounds the inputs of quantised experts to bytes.
ConformanceCase in_host(ConformanceCase made) {
  made.name += "_in_host";
  made.options.threads = 2;
  made.make_backend = make_with_host_experts;
  made.stored_format_tolerance = 0.3F;
  if (made.options.quantisation || made.model.mxfp4) made.tolerance = 0.3F;
  return made;
}

void add_placed_cases(std::vector<ConformanceCase>& all, Tier tier) {
  if (kOnHarness) {
    const TinyModel small{.family = "qwen3_5_moe", .heads = 2, .ffn = 20, .dtype = DType::kF16, .experts = 3};
    all.push_back((tier == Tier::kSimt ? in_parts : in_host)(small_case(tier, small.family, small)));
    all.back().prompt_tokens = 18;
    all.back().sequences = 2;
    return;
  }
  for (const char* family : {"gpt2", "codegen", "qwen3_5", "gemma4", "deepseek_v3"}) {
    all.push_back(in_parts(small_case(tier, family, {.family = family, .dtype = DType::kF16})));
  }
  for (const char* family : {"qwen3_moe", "qwen3_5_moe", "gpt_oss", "gemma4", "deepseek_v3"}) {
    all.push_back(in_host(small_case(tier, family, {.family = family, .dtype = DType::kF16})));
  }
  const TinyModel wide{.family = "qwen3_moe", .hidden = 328, .ffn = 200, .dtype = DType::kF16};
  for (const ConformanceCase& made :
       {small_case(tier, "wide", wide), quantised_case(tier, Quantisation::kInt4, wide)}) {
    all.push_back(in_host(made));
    all.back().prompt_tokens = 510;
    all.back().chunk_sizes = {3, 64, 300};
  }
}

void add_cases(std::vector<ConformanceCase>& all, Tier tier) {
  add_placed_cases(all, tier);
  add_newer_families(all, tier);
  add_fp8_cases(all, tier);
  all.insert(
      all.end(),
      {small_case(tier, "llama", {.family = "llama", .dtype = DType::kBF16}),
       small_case(tier, "qwen2", {.family = "qwen2", .layers = 1, .kv_heads = 1, .heads = 17, .dtype = DType::kF16}),
       small_case(tier, "gpt2", {.family = "gpt2", .layers = 1, .heads = 1, .head_size = 136}),
       small_case(tier, "codegen",
                  {.family = "codegen", .layers = 1, .heads = 4, .head_size = 24, .dtype = DType::kF16}),
       small_case(tier, "t5", {.family = "t5", .layers = 1, .heads = 3, .dtype = DType::kBF16}),
       small_case(tier, "marian", {.family = "marian", .layers = 1, .heads = 2, .dtype = DType::kF16})});
  all.push_back(quantised_case(tier, Quantisation::kInt4, {.family = "gpt2", .layers = 1, .dtype = DType::kF16}));
  if (kOnHarness) return;

  for (const char* family : {"llama", "qwen2", "qwen3", "codegen", "t5", "marian", "bart"}) {
    all.push_back(quantised_case(tier, Quantisation::kInt4, {.family = family, .dtype = DType::kBF16}));
    all.push_back(quantised_case(tier, Quantisation::kInt8, {.family = family, .dtype = DType::kF16}));
  }
  all.push_back(quantised_case(tier, Quantisation::kInt8, {.family = "gpt2", .dtype = DType::kBF16}));
  all.back().sequences = 50;

  // Long enough for several splits, and then enough sequences for each kernel of the matrix product.
  for (const int head_size : {64, 80, 128, 256}) {
    const DType dtype = head_size == 64                          ? DType::kBF16
                        : head_size == 80 && tier == Tier::kSimt ? DType::kF32
                                                                 : DType::kF16;
    all.push_back(small_case(
        tier, "long_" + std::to_string(head_size),
        {.family = "qwen2", .hidden = 72, .kv_heads = 1, .heads = 3, .head_size = head_size, .dtype = dtype}));
    all.back().prompt_tokens = 510;
    all.back().sequences = 3;
    all.back().chunk_sizes = {1, 15, 64, 100, 257};
  }
  for (const int head_size : {64, 256}) {
    all.push_back(small_case(tier, "qwen3_" + std::to_string(head_size),
                             {.family = "qwen3", .heads = 4, .head_size = head_size, .dtype = DType::kF16}));
  }
  all.push_back(small_case(tier, "bart_crowd", {.family = "bart", .heads = 4, .head_size = 16, .dtype = DType::kF16}));
  all.back().sequences = 50;
  all.push_back(small_case(tier, "crowd", {.family = "llama", .dtype = DType::kF16}));
  all.back().sequences = 50;
}

std::vector<ConformanceCase> cases() {
  std::vector<ConformanceCase> all;
  for (const Tier tier : {Tier::kSimt, Tier::kMma}) add_cases(all, tier);
  kOnHarness ? add_fp8_cases(all, Tier::kWgmma) : add_cases(all, Tier::kWgmma);
  return all;
}

std::vector<ConformanceCase> feature_cases() {
  std::vector<ConformanceCase> all = {small_case(Tier::kSimt, "f32", {}),
                                      small_case(Tier::kMma, "f16", {.dtype = DType::kF16})};
  // A prompt's inputs become bytes there.
  all.front().stored_format_tolerance = 0.3F;
  if (kOnHarness) return all;
  all.insert(all.end(),
             {small_case(Tier::kWgmma, "bf16", {.dtype = DType::kBF16}), in_parts(all.back()), in_host(all.back())});
  return all;
}

INSTANTIATE_TEST_SUITE_P(Cuda, Conformance, testing::ValuesIn(cases()), testing::PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(Cuda, Features, testing::ValuesIn(feature_cases()), testing::PrintToStringParamName());

}  // namespace
}  // namespace unspool::test
