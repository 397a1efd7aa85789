// The edges of the CUDA back end: long sequences, wide and odd models, small cards, and what it must refuse.

#include <cstdlib>

#include "backend/cuda/tiers.h"
#include "backend/reference/reference_backend.h"
#include "support/driver.h"
#include "support/tiny_program.h"
#include "unspool/error.h"

#ifdef UNSPOOL_ON_HARNESS
#include "gpu/harness/card.h"
#endif

namespace unspool::test {
namespace {

class Limits : public testing::TestWithParam<Tier> {
 protected:
  void SetUp() override {
    const std::string reason = skip_reason(GetParam(), DType::kF16);
    if (!reason.empty()) GTEST_SKIP() << reason;
  }
};

INSTANTIATE_TEST_SUITE_P(Tiers, Limits, testing::Values(Tier::kSimt, Tier::kMma, Tier::kWgmma),
                         [](const auto& tier) { return std::string(name_of(tier.param)); });

/// Scores the prompt's last token and every generated one.
std::vector<Choice> score(Backend& backend, int prompt, int length, Chunking chunking = {}) {
  Script script{random_tokens(length, 100, 1), prompt, {}, page_range(0, backend.capacity().pages)};
  for (const int page : script.pages)
    script.window_pages.push_back(page % std::max(backend.capacity().window_pages, 1));
  for (int position = prompt - 1; position < length; ++position)
    script.picks.push_back({.offset = position, .forced = 5});
  return run_alone(backend, script, chunking);
}

std::vector<Choice> expect_agreement(Tier tier, const Program& program, int prompt, int length) {
  const BackendOptions options{.dtype = DType::kF16, .context = length, .tier = tier};
  const auto expected = score(*reference::make_backend(program, options), prompt, length);
  auto actual = score(*cuda::make_backend(program, options, 0), prompt, length);
  EXPECT_EQ(actual.size(), length - prompt + 1);
  for (std::size_t i = 0; i < actual.size(); ++i) {
    EXPECT_TRUE(actual[i].finite);
    EXPECT_NEAR(actual[i].logprob, expected[i].logprob, 0.03) << "pick " << i;
  }
  return actual;
}

std::string refusal(const Program& program, const BackendOptions& options) {
  try {
    cuda::make_backend(program, options, 0);
  } catch (const Error& error) {
    return error.what();
  }
  return "no error";
}

bool mentions(const std::string& message, const char* part) { return message.find(part) != std::string::npos; }

TEST_P(Limits, MergesTheSplitsOfALongSequence) {
  const int length = kOnHarness ? 515 : 2600;
  const Program program = tiny_program({.layers = 1, .kv_heads = 1, .heads = 2, .context = length});
  expect_agreement(GetParam(), program, length - 5, length);
}

TEST_P(Limits, PrefillsAStateThatDecodeHasAdvanced) {
  const Program program = tiny_program({.family = "qwen3_5", .heads = 2});
  const BackendOptions options{.dtype = DType::kF16, .context = 30, .tier = GetParam()};
  const auto last_score = [](Backend& backend) {
    Script script{random_tokens(21, 100, 1), 20, {}, {0, 1}};
    run_alone(backend, script);
    script.tokens = random_tokens(26, 100, 1);
    script.prompt_length = 26;
    script.start = 21;
    script.picks = {{.offset = 25, .forced = 5}};
    return run_alone(backend, script).at(0).logprob;
  };
  EXPECT_NEAR(last_score(*cuda::make_backend(program, options, 0)),
              last_score(*reference::make_backend(program, options)), 0.03);
}

TEST_P(Limits, NormalisesRowsWiderThanItsRegisters) {
  expect_agreement(GetParam(), tiny_program({.layers = 1, .hidden = 4203, .kv_heads = 1, .heads = 1, .ffn = 8}), 2, 3);
}

TEST_P(Limits, KeepsScoresFiniteBeyondTheRangeOfF16) {
  // Every query and key is all 30s, so each dot product is 115,200.
  constexpr int kSize = 128;
  const auto filled = [](int rows, int columns, float value) {
    return Weight::from_values({"weight", DType::kF16, rows, columns},
                               std::vector<float>(std::size_t{1} * rows * columns, value));
  };
  Program program = tiny_program({.family = "qwen2", .layers = 1, .kv_heads = 1, .heads = 1, .head_size = kSize});
  int changed = 0;
  for (Operation& operation : program.operations) {
    const auto* rotary = std::get_if<op::Rotary>(&operation);
    if (rotary == nullptr) continue;
    auto& projection = std::get<op::Linear>(program.operations[rotary->input]);
    projection.weight = filled(kSize, static_cast<int>(projection.weight.columns()), 0);
    projection.bias = filled(kSize, 1, 30);
    ++changed;
  }
  ASSERT_EQ(changed, 2);
  expect_agreement(GetParam(), program, 3, 6);
}

TEST_P(Limits, HoldsTwiceTheTokensInAnFp8Cache) {
  const Program program = tiny_program({.layers = 4, .head_size = 128, .context = 64, .dtype = DType::kF16});
  BackendOptions options{.context = 64, .tier = GetParam()};
  const auto plain = cuda::make_backend(program, options, 0);
  options.fp8_cache = true;
  const auto small = cuda::make_backend(program, options, 0);
  EXPECT_EQ(small->capacity().pages, plain->capacity().pages);
  EXPECT_NEAR(1.0 * plain->info().cache_bytes / small->info().cache_bytes, 2, 0.01);
}

TEST_P(Limits, RefusesWhatItCannotRunByName) {
  const Program program = tiny_program({});
  EXPECT_PRED2(mentions, refusal(program, {.context = 16, .memory = 1000}), "1 kB");
  EXPECT_PRED2(mentions, refusal(tiny_program({.head_size = 12}), {.context = 16}), "not 12");
  EXPECT_PRED2(mentions, refusal(tiny_program({.head_size = 520}), {.context = 16}), "not 520");
  const TinyModel many_experts{.family = "mixtral", .layers = 1, .ffn = 1, .experts = 513, .steady_routers = false};
  EXPECT_PRED2(mentions, refusal(tiny_program(many_experts), {.context = 16}), "experts that is at most 512");
  const TinyModel long_taps{.family = "qwen3_5", .extra_config = R"("linear_conv_kernel_dim": 5)"};
  EXPECT_PRED2(mentions, refusal(tiny_program(long_taps), {.context = 16}), "not 5");
  const BackendOptions fp8_cache{.context = 16, .fp8_cache = true};
  EXPECT_PRED2(mentions, refusal(tiny_program({.head_size = 24}), fp8_cache), "a multiple of 16");
  EXPECT_PRED2(mentions, refusal(tiny_program({.family = "t5", .head_size = 16}), fp8_cache), "with an encoder");
  EXPECT_PRED2(mentions, cuda::obstacle(99).value_or(""), "no GPU 99");

  Program large = program;
  Weight& table = std::get<op::Embed>(large.operations.front()).table;
  table = Weight::from_values({"huge_table", DType::kF32, table.rows(), table.columns()},
                              std::vector<float>(table.rows() * table.columns(), 70000));
  EXPECT_PRED2(mentions, refusal(large, {.dtype = DType::kF16, .context = 16}), "huge_table has a value too large");
  EXPECT_NE(cuda::make_backend(large, {.context = 16}, 0)->info().dtype, DType::kF16);
}

#ifdef UNSPOOL_ON_HARNESS

class OnCard : public testing::Test {
 protected:
  void TearDown() override {
    harness::card = {};
    unsetenv("UNSPOOL_CARD_LIMITS");
  }

  static void impose(const char* card) { setenv("UNSPOOL_CARD_LIMITS", card, 1); }

  static std::string chosen(const TinyModel& model, BackendOptions options = {}) {
    options.context = 16;
    const BackendInfo info = cuda::make_backend(tiny_program(model), options, 0)->info();
    return info.tier + " " + std::string(name_of(info.dtype));
  }
};

TEST_F(OnCard, EveryKernelFitsItsSharedMemory) {
  for (const int head_size : {128, 256, 512}) {
    const Program program =
        tiny_program({.layers = 1, .kv_heads = 1, .heads = 1, .head_size = head_size, .context = 150});
    impose("");
    const std::vector<Choice> unlimited = expect_agreement(Tier::kMma, program, 148, 150);
    impose("rtx3060");
    EXPECT_EQ(expect_agreement(Tier::kMma, program, 148, 150), unlimited);
    impose("t4");
    expect_agreement(Tier::kMma, program, 148, 150);
    impose("gtx980ti");
    expect_agreement(Tier::kSimt, program, 148, 150);
  }
}

TEST_F(OnCard, ChoosesATierAndAFormatInWhichTheModelIsSafe) {
  const TinyModel bf16{.dtype = DType::kBF16};
  const TinyModel f16{.dtype = DType::kF16};
  const TinyModel gpt2{.family = "gpt2"};
  EXPECT_EQ(chosen(bf16), "wgmma bf16");
  EXPECT_EQ(chosen({}, {.tier = Tier::kMma}), "mma bf16");
  EXPECT_EQ(chosen(gpt2), "wgmma f16");
  EXPECT_EQ(chosen(bf16, {.dtype = DType::kF32}), "simt f32");
  EXPECT_EQ(chosen(gpt2, {.tier = Tier::kSimt}), "simt f32");
  impose("t4");
  EXPECT_EQ(chosen(f16), "mma f16");
  EXPECT_EQ(chosen(gpt2), "mma f16");
  EXPECT_EQ(chosen(bf16), "simt bf16");
  EXPECT_EQ(chosen(bf16, {.dtype = DType::kF16}), "mma f16");
  for (const char* card : {"gtx1660", "v100", "gtx1070"}) {
    impose(card);
    EXPECT_EQ(chosen(f16), "simt f16") << card;
  }
  impose("");
  harness::card.code_capability = 61;
  EXPECT_EQ(chosen(f16), "simt f16");
}

TEST_F(OnCard, NeverFallsBackFromATierThatWasAskedFor) {
  const Program program = tiny_program({.dtype = DType::kBF16});
  const BackendOptions mma{.context = 16, .tier = Tier::kMma};
  EXPECT_PRED2(mentions, refusal(program, {.dtype = DType::kF32, .context = 16, .tier = Tier::kMma}), "not f32");
  impose("t4");
  EXPECT_PRED2(mentions, refusal(program, mma), "may overflow");
  EXPECT_PRED2(mentions, refusal(program, {.context = 16, .tier = Tier::kWgmma}), "needs capability 9.0");
  impose("gtx1070");
  EXPECT_PRED2(mentions, refusal(program, mma), "has 6.1");
  impose("voodoo");
  EXPECT_PRED2(mentions, refusal(program, mma), "must be one of gtx980ti");
  impose("");
  harness::card = {.name = "NVIDIA T1000 8GB", .capability = 75};
  EXPECT_PRED2(mentions, refusal(program, mma), "T1000 8GB has none");
  harness::card = {.name = "Quadro RTX 4000", .capability = 75};
  EXPECT_EQ(cuda::tiers(0).back(), Tier::kMma);
}

TEST_F(OnCard, NamesTheCardTheTargetsAndTheFixWhereTheBuildHasNoCode) {
  harness::card = {.name = "GeForce GTX 1070", .capability = 61, .code_capability = 0};
  const std::string old_card = cuda::obstacle(0).value_or("");
  for (const char* part : {"GTX 1070", "6.1", "75-real;90", "scripts/toolkits 12.9 --targets 61"})
    EXPECT_PRED2(mentions, old_card, part);
  EXPECT_TRUE(cuda::tiers(0).empty());
  harness::card = {.capability = 86, .code_capability = 0};
  EXPECT_PRED2(mentions, cuda::obstacle(0).value_or(""), "-DCMAKE_CUDA_ARCHITECTURES=86");
}

TEST_F(OnCard, SizesTheCacheToWhatIsFreeAndLeavesRoomForADesktop) {
  const Program program = tiny_program({.context = 8192});
  harness::card.free_bytes = 1000;
  EXPECT_PRED2(mentions, refusal(program, {.context = 16}), "but cuda:0 has 0 B free");

  harness::card.free_bytes = std::size_t{480} << 20;
  const BackendInfo info =
      cuda::make_backend(program, {.context = 8192, .max_batch = 512, .step_tokens = 16}, 0)->info();
  const std::size_t used = info.weight_bytes + info.workspace_bytes + info.cache_bytes;
  // 384 MiB are kept for the driver's own needs, and a tenth of the card for others.
  EXPECT_NEAR(used, (480 - 384 - 48) << 20, 1 << 16);
}

#else

TEST_P(Limits, OverlapOfKernelsChangesNoBit) {
  const Program program = tiny_program({.family = "qwen2",
                                        .layers = 4,
                                        .hidden = 896,
                                        .heads = 14,
                                        .head_size = 64,
                                        .ffn = 2000,
                                        .context = 2100,
                                        .dtype = DType::kF16});
  const auto overlapped = cuda::make_backend(program, {.context = 2100, .tier = GetParam()}, 0);
  setenv("UNSPOOL_NO_OVERLAP", "1", 1);
  const auto in_order = cuda::make_backend(program, {.context = 2100, .tier = GetParam()}, 0);
  unsetenv("UNSPOOL_NO_OVERLAP");
  const std::vector<Choice> expected = score(*in_order, 1500, 2100);
  EXPECT_EQ(score(*overlapped, 1500, 2100), expected);
  // Replayed at once, these tokens have more splits than one pass holds.
  EXPECT_EQ(score(*overlapped, 1500, 2100, {.decode = 600}), expected);
  // With room for a large batch they fit one pass, whose attention takes several launches.
  const auto roomy =
      cuda::make_backend(program, {.context = 2100, .max_batch = 400, .cache_tokens = 1, .tier = GetParam()}, 0);
  EXPECT_EQ(score(*roomy, 1500, 2100, {.decode = 600}), expected);
}

TEST_P(Limits, OverlapChangesNoBitWithExpertsOrStates) {
  for (const char* family : {"qwen3_5_moe", "gemma4", "gpt_oss", "deepseek_v3"}) {
    const Program program = tiny_program({.family = family,
                                          .layers = 4,
                                          .hidden = 1024,
                                          .head_size = 64,
                                          .ffn = 520,
                                          .context = 900,
                                          .dtype = DType::kBF16,
                                          .experts = 12,
                                          .steady_routers = false});
    const auto overlapped = cuda::make_backend(program, {.context = 900, .tier = GetParam()}, 0);
    setenv("UNSPOOL_NO_OVERLAP", "1", 1);
    const auto in_order = cuda::make_backend(program, {.context = 900, .tier = GetParam()}, 0);
    unsetenv("UNSPOOL_NO_OVERLAP");
    const std::vector<Choice> expected = score(*in_order, 600, 900);
    EXPECT_TRUE(expected.back().finite) << family;
    for (const int tokens : {1, 3, 20, 300}) {
      EXPECT_EQ(score(*overlapped, 600, 900, {.decode = tokens}), expected) << family << ", " << tokens;
    }
  }
}

#endif

}  // namespace
}  // namespace unspool::test
