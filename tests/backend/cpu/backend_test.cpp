#include <gtest/gtest.h>
#include <unistd.h>

#include <array>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <functional>
#include <string>
#include <vector>

#include "backend/conformance/conformance.h"
#include "backend/cpu/cpu_backend.h"
#include "backend/cpu/kernels.h"
#include "backend/reference/reference_backend.h"
#include "support/driver.h"
#include "unspool/error.h"

namespace unspool::test {
namespace {

std::vector<ConformanceCase> on_each_tier(const std::vector<ConformanceCase>& shapes) {
  std::vector<ConformanceCase> all;
  for (const cpu::Kernels& kernels : cpu::supported_kernels()) {
    const std::string tier(kernels.tier);
    for (ConformanceCase test_case : shapes) {
      test_case.name = tier + "_" + test_case.name;
      test_case.options.threads = 2;
      test_case.make_backend = std::bind_front(cpu::make_backend_on, tier);
      all.push_back(test_case);
    }
  }
  return all;
}

/// The reference has the same quantised weights, but does not round their inputs to 8 bits, which tiny random models
/// magnify. IntegerProduct and StoredProduct have the exact tests.
constexpr float kRoundedInputs = 0.3F;

void add_newer_families(std::vector<ConformanceCase>& shapes) {
  const auto add = [&](const std::string& suffix, TinyModel model, std::optional<Quantisation> quantisation = {}) {
    const bool is_quantised = quantisation || model.mxfp4;
    // Near ties in a router are rare at the precision of floats.
    model.steady_routers = is_quantised;
    shapes.push_back({.name = model.family + suffix,
                      .model = model,
                      .options = {.quantisation = quantisation},
                      .tolerance = is_quantised ? kRoundedInputs : 1e-4F,
                      .chunk_sizes = {1, 7, 33}});
  };
  for (const char* family : kNewerFamilies) add("_bf16", {.family = family, .dtype = DType::kBF16});
  add("_small", {.family = "gemma4", .layers = 4, .extra_config = kSmallGemma4});
  add("_odd", {.family = "qwen3_5", .extra_config = R"("linear_key_head_dim": 5, "linear_value_head_dim": 35)"});
  add("_long", {.family = "phi3", .short_context = 24});
  add("_mxfp4", {.family = "gpt_oss", .dtype = DType::kBF16, .mxfp4 = true});
  add("_mxfp4_int8", {.family = "gpt_oss", .mxfp4 = true}, Quantisation::kInt8);
  add("_int8", {.family = "deepseek_v3"}, Quantisation::kInt8);
  add("_int4", {.family = "granitemoe"}, Quantisation::kInt4);
  // An expert's input has more than one chunk of the depth.
  add("_deep_int8", {.family = "mixtral", .layers = 1, .hidden = 650, .ffn = 40, .experts = 3}, Quantisation::kInt8);
  shapes.back().prompt_tokens = 8;
  shapes.back().generated_tokens = 2;
  shapes.back().sequences = 2;
}

std::vector<ConformanceCase> cases() {
  const std::vector<int> chunks = {1, 2, 3, 4, 5, 7, 32, 33};
  std::vector<ConformanceCase> shapes = {
      {.name = "gpt2_f32", .model = {.family = "gpt2"}, .chunk_sizes = chunks},
      {.name = "llama_bf16", .model = {.dtype = DType::kBF16}},
      {.name = "qwen2_narrowed",
       .model = {.family = "qwen2"},
       .options = {.dtype = DType::kF16},
       .chunk_sizes = chunks},
      {.name = "codegen_f16", .model = {.family = "codegen", .dtype = DType::kF16}, .chunk_sizes = chunks},
      // More than one block of the depth, of the keys and of the rows, with heads that end inside a panel.
      {.name = "long_and_deep",
       .model = {.layers = 1, .hidden = 20, .kv_heads = 1, .heads = 2, .head_size = 34, .ffn = 530, .vocabulary = 67},
       .options = {.step_tokens = 300},
       .prompt_tokens = 270,
       .generated_tokens = 2,
       .sequences = 2,
       .chunk_sizes = {1, 129}},
      {.name = "qwen3_odd_heads", .model = {.family = "qwen3", .head_size = 10}, .chunk_sizes = chunks},
      {.name = "t5_bf16", .model = {.family = "t5", .dtype = DType::kBF16}, .chunk_sizes = {1, 7, 33}},
      {.name = "marian_f32",
       .model = {.family = "marian", .extra_config = R"("scale_embedding": true)"},
       .chunk_sizes = {1, 7, 33}},
      {.name = "gpt2_int8",
       .model = {.family = "gpt2"},
       .options = {.quantisation = Quantisation::kInt8},
       .tolerance = kRoundedInputs,
       .chunk_sizes = {1, 7, 33}},
      {.name = "qwen2_int4",
       .model = {.family = "qwen2", .dtype = DType::kBF16},
       .options = {.quantisation = Quantisation::kInt4},
       .tolerance = kRoundedInputs,
       .chunk_sizes = {1, 7, 33}},
      {.name = "codegen_int8",
       .model = {.family = "codegen", .dtype = DType::kF16},
       .options = {.quantisation = Quantisation::kInt8},
       .tolerance = kRoundedInputs,
       .chunk_sizes = {1, 7, 33}},
      {.name = "t5_int4",
       .model = {.family = "t5"},
       .options = {.quantisation = Quantisation::kInt4},
       .tolerance = kRoundedInputs,
       .chunk_sizes = {1, 7, 33}},
  };
  add_newer_families(shapes);
  return on_each_tier(shapes);
}

INSTANTIATE_TEST_SUITE_P(Cpu, Conformance, testing::ValuesIn(cases()), testing::PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(Cpu, Features,
                         testing::ValuesIn(on_each_tier({{.name = "f32", .stored_format_tolerance = kRoundedInputs}})),
                         testing::PrintToStringParamName());

/// Samples after every token of one prompt.
std::vector<Choice> sample_everywhere(Backend& backend, int tokens) {
  Span span{.window_pages = page_range(0, ceil_div(tokens, backend.capacity().page_tokens))};
  for (int i = 0; i < tokens; ++i) {
    span.tokens.push_back(i * 7 % 13);
    span.picks.push_back({.offset = i, .sampling = {.temperature = 1, .top_p = 0.9F, .key = 5}, .alternatives = 3});
    if (i % backend.capacity().page_tokens == 0) span.pages.push_back(static_cast<int>(span.pages.size()));
  }
  backend.submit({.spans = {span}});
  return backend.collect();
}

template <class Failure>
std::string refusal(const Program& program, const BackendOptions& options, std::string_view tier = "") {
  try {
    cpu::make_backend_on(tier, program, options);
  } catch (const Failure& failure) {
    return failure.what();
  }
  return "no error";
}

/// Logits straight from a tied table.
Program table_program(const Weight& table) {
  const auto width = static_cast<int>(table.columns());
  return {.operations = {op::Embed{table}, op::PickRows{0}, op::Linear{1, table}},
          .values = {{Rows::kTokens, width}, {Rows::kPicked, width}, {Rows::kPicked, static_cast<int>(table.rows())}},
          .max_context = 8,
          .stored_type = table.type()};
}

std::size_t status_bytes(const std::string& field) {
  std::ifstream status("/proc/self/status");
  std::string word;
  while (status >> word && word != field) continue;
  std::size_t kib = 0;
  status >> kib;
  return kib * 1024;
}

void expect_same_bits_on_any_threads(const char* family, std::optional<Quantisation> quantisation) {
  SCOPED_TRACE(family);
  const Program program =
      tiny_program({.family = family, .hidden = 150, .context = 140, .dtype = DType::kBF16, .mxfp4 = true});
  for (const cpu::Kernels& kernels : cpu::supported_kernels()) {
    const auto alone =
        cpu::make_backend_on(kernels.tier, program, {.context = 140, .threads = 1, .quantisation = quantisation});
    for (const int threads : {2, 3, 7, 50}) {
      const auto shared = cpu::make_backend_on(kernels.tier, program,
                                               {.context = 140, .threads = threads, .quantisation = quantisation});
      for (const int tokens : {1, 140}) {
        EXPECT_EQ(sample_everywhere(*shared, tokens), sample_everywhere(*alone, tokens))
            << kernels.tier << ", " << threads << " threads, " << tokens << " tokens";
      }
    }
  }
}

TEST(CpuBackend, ThreadCountChangesNoBit) {
  for (const char* family : {"qwen2", "qwen3_next", "gpt_oss", "deepseek_v3"})
    expect_same_bits_on_any_threads(family, std::nullopt);
}

TEST(CpuBackend, ThreadCountChangesNoBitWhenQuantised) {
  for (const char* family : {"qwen2", "deepseek_v3"}) expect_same_bits_on_any_threads(family, Quantisation::kInt4);
}

/// Scores every token of a sequence that is longer than two blocks of keys, and so is its source.
void expect_long_attention_as_reference(TinyModel model) {
  constexpr int kLength = 2 * cpu::kKeyBlock + 40;
  model.context = kLength;
  const Program program = tiny_program(model);
  const auto score = [&](Backend& backend, int chunk) {
    const int pages = ceil_div(kLength, backend.capacity().page_tokens);
    Script script{.tokens = random_tokens(kLength, 20, 1), .prompt_length = kLength, .pages = page_range(0, pages)};
    if (model.poisoned_token) script.tokens[cpu::kPageTokens + 3] = *model.poisoned_token;
    if (program.has_encoder()) {
      script.source = random_tokens(kLength, 20, 2);
      script.source_pages = page_range(pages, pages);
    }
    for (int i = 0; i < kLength; ++i) script.picks.push_back({.offset = i, .forced = 1});
    return run_alone(backend, script, {.prefill = chunk});
  };
  const std::vector<Choice> expected = score(*reference::make_backend(program, {.context = kLength}), kLength);
  ASSERT_TRUE(expected.back().finite);
  for (const cpu::Kernels& kernels : cpu::supported_kernels()) {
    SCOPED_TRACE(kernels.tier);
    const auto backend = cpu::make_backend_on(kernels.tier, program, {.context = kLength, .threads = 2});
    const std::vector<Choice> whole = score(*backend, kLength);
    for (int i = 0; i < kLength; ++i) {
      ASSERT_EQ(whole[i].finite, expected[i].finite) << i;
      ASSERT_NEAR(whole[i].logprob, expected[i].logprob, 1e-4) << i;
    }
    for (const int chunk : {1, 37}) EXPECT_EQ(score(*backend, chunk), whole) << chunk;
  }
}

TEST(CpuBackend, AWindowSeesNothingBeforeIt) {
  for (const int window : {1, 5, 32, 150}) {
    SCOPED_TRACE(window);
    TinyModel model{.family = "mistral", .layers = 1, .hidden = 12, .ffn = 8, .vocabulary = 21};
    model.extra_config = R"("sliding_window": )" + std::to_string(window);
    model.poisoned_token = 20;
    expect_long_attention_as_reference(model);
  }
}

TEST(CpuBackend, DistanceBiasesHoldPastTheirReach) {
  for (const int reach : {20, 200}) {
    SCOPED_TRACE(reach);
    TinyModel model{.family = "t5", .layers = 1, .hidden = 12, .heads = 2, .ffn = 8, .vocabulary = 21};
    model.extra_config = R"("relative_attention_max_distance": )" + std::to_string(reach);
    expect_long_attention_as_reference(model);
  }
}

TEST(CpuBackend, AnEncodersHeadsMayNeedMoreRoomThanTheDecoders) {
  TinyModel model{.family = "bart", .layers = 1, .heads = 1, .head_size = 12, .ffn = 8, .vocabulary = 21};
  model.extra_config = R"("encoder_attention_heads": 4)";
  expect_long_attention_as_reference(model);
}

TEST(CpuBackend, TheEnvironmentPicksTheTier) {
  const Program program = tiny_program({});
  const std::string lowest(cpu::supported_kernels().back().tier);
  setenv("UNSPOOL_CPU_TIER", lowest.c_str(), 1);
  EXPECT_EQ(cpu::make_backend(program, {.context = 8})->info().tier, lowest);
  unsetenv("UNSPOOL_CPU_TIER");
  EXPECT_EQ(cpu::make_backend(program, {.context = 8})->info().tier, cpu::supported_kernels().front().tier);
  EXPECT_TRUE(refusal<InputError>(program, {.context = 8}, "mmx").ends_with(lowest));
}

TEST(CpuBackend, NarrowingPastF16IsRefused) {
  const Program program = table_program(Weight::from_values({"table", DType::kF32, 2, 1}, std::array{1.F, -65520.F}));
  EXPECT_EQ(refusal<InputError>(program, {.dtype = DType::kF16, .context = 8}),
            "table holds -65520, which is too large for f16: use bf16 or f32");
  EXPECT_EQ(refusal<InputError>(program, {.dtype = DType::kBF16, .context = 8}), "no error");
}

TEST(CpuBackend, AModelTooLargeIsRefusedBeforeItIsRead) {
  const Program program = table_program(Weight::random({"table", DType::kF32, 10'000'000, 10'000'000}, {}));
  const std::string message = refusal<Error>(program, {.context = 8});
  EXPECT_NE(message.find("of weights"), std::string::npos) << message;
  EXPECT_NE(message.find("but cpu has"), std::string::npos) << message;
}

TEST(CpuBackend, ARefusalNamesTheQuantisationThatFits) {
  const Program program = table_program(Weight::random({"table", DType::kBF16, 1024, 1024}, {}));
  for (const Quantisation quantisation : kQuantisations) {
    const BackendInfo needs =
        cpu::make_backend(program, {.context = 8, .threads = 1, .quantisation = quantisation})->info();
    const std::size_t memory = needs.weight_bytes + needs.workspace_bytes + needs.cache_bytes + 1;
    const std::string message = refusal<InputError>(program, {.context = 8, .threads = 1, .memory = memory});
    EXPECT_TRUE(message.ends_with("quantize " + std::string(name_of(quantisation)) + " would fit")) << message;
  }
}

TEST(CpuBackend, ExpertsInMxfp4StayAtFourBits) {
  TinyModel model{.family = "gpt_oss", .layers = 1, .hidden = 128, .ffn = 128, .dtype = DType::kBF16};
  const std::size_t in_bf16 = cpu::make_backend(tiny_program(model), {.context = 8})->info().weight_bytes;
  model.mxfp4 = true;
  const std::size_t in_mxfp4 = cpu::make_backend(tiny_program(model), {.context = 8})->info().weight_bytes;
  // A block of 32 takes 16 bytes of codes and 1 of scale, where it took 64.
  EXPECT_EQ(in_bf16 - in_mxfp4, model.experts * 3 * model.hidden * model.ffn / 32 * (64 - 17));
}

TEST(CpuBackend, ATableInFp8GivesItsExactValues) {
  const Program program =
      table_program(Weight::random({"table", DType::kBF16, 45, 64}, {1, 0, 0.5F}, {quant::FormatId::kFp8}));
  const std::vector<Choice> expected = sample_everywhere(*reference::make_backend(program, {.context = 8}), 8);
  for (const cpu::Kernels& kernels : cpu::supported_kernels()) {
    const std::vector<Choice> choices =
        sample_everywhere(*cpu::make_backend_on(kernels.tier, program, {.context = 8}), 8);
    for (std::size_t i = 0; i < expected.size(); ++i) {
      EXPECT_NEAR(choices[i].alternatives[1].logprob, expected[i].alternatives[1].logprob, 1e-5) << kernels.tier;
    }
  }
}

TEST(CpuBackend, OptionsForFloatsLeaveAStoredFormatAsItIs) {
  const Program program =
      table_program(Weight::random({"table", DType::kBF16, 64, 256}, {1, 0, 0.5F}, {quant::FormatId::kQ6K, 256}));
  const auto plain = cpu::make_backend(program, {.context = 8});
  // A block of 256 takes 210 bytes.
  EXPECT_EQ(plain->info().weight_bytes, 64 * 210);
  const auto other =
      cpu::make_backend(program, {.dtype = DType::kF16, .context = 8, .quantisation = Quantisation::kInt4});
  EXPECT_EQ(sample_everywhere(*other, 8), sample_everywhere(*plain, 8));
}

TEST(CpuBackend, ALatentIsCachedOnce) {
  const Program program = tiny_program({.family = "deepseek_v3", .extra_config = R"("kv_lora_rank": 56)"});
  EXPECT_EQ(cpu::make_backend(program, {.context = 64})->info().cache_bytes, sizeof(float) * 2 * 64 * (56 + 8));
}

TEST(CpuBackend, ASoftCapNeedsNoRoomForEveryPicksLogits) {
  constexpr int kPicks = 1000;
  const TinyModel model{.family = "gemma4", .layers = 1, .hidden = 8, .ffn = 8, .vocabulary = 20'000};
  const auto backend = cpu::make_backend(tiny_program(model), {.context = 8, .threads = 1, .step_tokens = kPicks});
  ASSERT_EQ(backend->capacity().step_picks, kPicks);
  EXPECT_LT(backend->info().workspace_bytes, sizeof(float) * model.vocabulary * kPicks / 4);
}

TEST(CpuBackend, StepsAreLongerWhereATokenMeetsFewOfTheWeights) {
  const auto step_tokens = [](int experts) {
    return cpu::make_backend(tiny_program({.family = "mixtral", .experts = experts}), {.context = 8})
        ->capacity()
        .step_tokens;
  };
  EXPECT_EQ(step_tokens(2), cpu::kLinearRows);
  EXPECT_GT(step_tokens(8), 2 * cpu::kLinearRows);
}

TEST(CpuBackend, TheCacheTakesNoMemoryUntilItIsUsed) {
  const Program program = tiny_program({.context = 16384});
  const std::size_t before = status_bytes("VmRSS:");
  const auto backend = cpu::make_backend(program, {.context = 16384, .max_batch = 64, .threads = 2});
  sample_everywhere(*backend, 40);
  ASSERT_GT(backend->info().cache_bytes, 200'000'000);
  EXPECT_LT(status_bytes("VmRSS:"), before + 50'000'000);
}

TEST(CpuBackend, LoadingKeepsOneCopyOfATiedMappedWeight) {
  constexpr std::size_t kBytes = std::size_t{128} << 20;
  const auto path = std::filesystem::temp_directory_path() / ("unspool_cpu_" + std::to_string(getpid()));
  std::ofstream(path).close();
  std::filesystem::resize_file(path, kBytes);
  const auto file = std::make_shared<MappedFile>(path);
  std::filesystem::remove(path);
  const Program program = table_program(Weight::mapped({"table", DType::kF32, 32768, 1024}, file, 0));

  if (!(std::ofstream("/proc/self/clear_refs") << "5" << std::flush)) GTEST_SKIP() << "cannot reset the peak memory";
  const std::size_t before = status_bytes("VmRSS:");
  const auto backend = cpu::make_backend(program, {.context = 8, .threads = 2});
  EXPECT_EQ(backend->info().weight_bytes, kBytes);
  EXPECT_LT(status_bytes("VmHWM:"), before + kBytes * 3 / 2);
}

}  // namespace
}  // namespace unspool::test
