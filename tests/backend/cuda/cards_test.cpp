// Every launch fits every card that the manual lists, for the largest models, steps and batches that are accepted.

#include <gtest/gtest.h>

#include <array>
#include <string>
#include <vector>

#include "backend/cuda/cuda_backend.h"
#include "base/arithmetic.h"
#include "checkpoint/random_tensors.h"
#include "gpu/harness/card.h"
#include "gpu/harness/dry_run.h"
#include "models/model.h"

namespace unspool::test {
namespace {

constexpr int kContext = 1 << 17;
/// The most that the engine's options allow.
constexpr int kMaxBatch = 4096;
constexpr int kStepTokens = 65536;

/// The shared memory of a block is from the table of compute capabilities in the CUDA C++ Programming Guide. The
/// harness holds grids and blocks to that table too.
harness::Card card_of(const char* name, int capability, int multiprocessors, int shared_kib) {
  return {name, capability, capability, multiprocessors, shared_kib << 10, std::size_t{1} << 42};
}

const std::array kListedCards = {
    card_of("GTX 750 Ti", 50, 5, 48),  card_of("GTX 980 Ti", 52, 22, 48), card_of("P100", 60, 56, 48),
    card_of("GTX 1070", 61, 15, 48),   card_of("V100", 70, 80, 96),       card_of("GTX 1660", 75, 22, 64),
    card_of("T4", 75, 40, 64),         card_of("A100", 80, 108, 163),     card_of("RTX 3060", 86, 28, 99),
    card_of("RTX 4090", 89, 128, 99),  card_of("H100", 90, 132, 227),     card_of("B200", 100, 148, 227),
    card_of("RTX 5090", 120, 170, 99),
};

constexpr std::array kLargestModels = {
    R"("model_type": "llama", "num_hidden_layers": 1, "hidden_size": 16384, "num_attention_heads": 128,
       "num_key_value_heads": 8, "intermediate_size": 53248)",
    R"("model_type": "gemma4_text", "num_hidden_layers": 2, "hidden_size": 8192, "num_attention_heads": 32,
       "layer_types": ["sliding_attention", "full_attention"], "head_dim": 256, "global_head_dim": 512,
       "hidden_size_per_layer_input": 0, "final_logit_softcapping": 30)",
    R"("model_type": "deepseek_v3", "num_hidden_layers": 1, "first_k_dense_replace": 0, "hidden_size": 512,
       "n_routed_experts": 64, "num_experts_per_tok": 15, "moe_intermediate_size": 512)",
    R"("model_type": "qwen3_next", "num_hidden_layers": 1, "layer_types": ["linear_attention"], "hidden_size": 64,
       "num_experts": 512, "num_experts_per_tok": 31, "moe_intermediate_size": 32,
       "shared_expert_intermediate_size": 32)",
    R"("model_type": "gpt_oss", "num_hidden_layers": 2, "num_local_experts": 4,
       "quantization_config": {"quant_method": "mxfp4"})",
};

const std::vector<Program>& largest_programs() {
  static const std::vector<Program> programs = [] {
    std::vector<Program> all;
    all.reserve(kLargestModels.size());
    for (const std::string settings : kLargestModels) {
      const std::string config = R"({"vocab_size": 262144, "max_position_embeddings": 131072, )" + settings + "}";
      const Config parsed = Config::parse(config, "largest");
      all.push_back(build_program(parsed, RandomTensors(DType::kF16, read_quantisation_config(parsed))));
    }
    return all;
  }();
  return programs;
}

void run_step(Backend& backend, Phase phase, int sequences, int position, int tokens) {
  const std::vector<int> pages(ceil_div(position + tokens, backend.capacity().page_tokens));
  Step step;
  for (int i = 0; i < sequences; ++i) {
    step.spans.push_back({.phase = phase,
                          .position = position,
                          .tokens = std::vector<TokenId>(tokens),
                          .pages = pages,
                          .picks = {{.sampling = {.temperature = 1, .top_p = 0.5F}}},
                          .window_pages = pages,
                          .state = i});
  }
  backend.submit(step);
  backend.collect();
}

class ListedCard : public testing::TestWithParam<harness::Card> {
 protected:
  void SetUp() override { harness::card = GetParam(); }
  void TearDown() override { harness::card = {}; }
};

TEST_P(ListedCard, TakesEveryLaunchOfTheLargestShapes) {
  const Tier tier = std::min(cuda::tiers(0).back(), Tier::kMma);
  for (const Program& program : largest_programs()) {
    for (const std::optional<Quantisation> quantisation :
         std::vector<std::optional<Quantisation>>{std::nullopt, Quantisation::kInt8, Quantisation::kInt4}) {
      const harness::DryRun dry_run;
      const auto backend = cuda::make_backend(program,
                                              {.context = kContext,
                                               .max_batch = kMaxBatch,
                                               .step_tokens = kStepTokens,
                                               .cache_tokens = 1,
                                               .tier = tier,
                                               .quantisation = quantisation},
                                              0);
      const int loading = harness::DryRun::launches();
      for (const int rows : {1, 2, 4, 8, 16, 64, 512}) {
        run_step(*backend, Phase::kDecode, rows, 300, 1);
        run_step(*backend, Phase::kPrefill, 1, 0, rows);
      }
      run_step(*backend, Phase::kDecode, 1, kContext - 1, 1);
      // The grids of the largest steps do not depend on the weights' format.
      if (!quantisation) {
        run_step(*backend, Phase::kDecode, kMaxBatch, 0, kStepTokens / kMaxBatch);
        run_step(*backend, Phase::kPrefill, 1, kContext - kStepTokens, kStepTokens);
      }
      EXPECT_GT(harness::DryRun::launches(), loading + 100);
    }
  }
}

TEST(DryRun, StillRefusesALaunchThatDoesNotFit) {
  harness::card = card_of("a card with too little shared memory", 86, 28, 16);
  {
    const harness::DryRun dry_run;
    const auto backend = cuda::make_backend(largest_programs().front(), {.context = 16}, 0);
    EXPECT_ANY_THROW(run_step(*backend, Phase::kPrefill, 1, 0, 16));
  }
  harness::card = {};
}

INSTANTIATE_TEST_SUITE_P(Cuda, ListedCard, testing::ValuesIn(kListedCards), [](const auto& card) {
  std::string name = card.param.name;
  std::erase(name, ' ');
  return name;
});

}  // namespace
}  // namespace unspool::test
