#include "backend/conformance/conformance.h"
#include "backend/cuda/tiers.h"

namespace unspool::test {
namespace {

std::unique_ptr<Backend> make_cuda(const Program& program, const BackendOptions& options) {
  return cuda::make_backend(program, options, 0);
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

void add_cases(std::vector<ConformanceCase>& all, Tier tier) {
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
  if (!kOnHarness) add_cases(all, Tier::kWgmma);
  return all;
}

std::vector<ConformanceCase> feature_cases() {
  std::vector<ConformanceCase> all = {small_case(Tier::kSimt, "f32", {}),
                                      small_case(Tier::kMma, "f16", {.dtype = DType::kF16})};
  if (!kOnHarness) all.push_back(small_case(Tier::kWgmma, "f16", {.dtype = DType::kF16}));
  return all;
}

INSTANTIATE_TEST_SUITE_P(Cuda, Conformance, testing::ValuesIn(cases()), testing::PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(Cuda, Features, testing::ValuesIn(feature_cases()), testing::PrintToStringParamName());

}  // namespace
}  // namespace unspool::test
