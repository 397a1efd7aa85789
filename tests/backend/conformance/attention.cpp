// Encoders, cross-attention, distance biases, windows and head norms.

#include <algorithm>

#include "backend/conformance/rig.h"
#include "backend/reference/reference_backend.h"
#include "base/fail.h"

namespace unspool::test {
namespace {

/// Distances reach the last bucket within a short sequence.
constexpr const char* kShortReach = R"("relative_attention_num_buckets": 8, "relative_attention_max_distance": 12)";

TinyModel windowed(int window, int layers) {
  return {.family = "mistral",
          .layers = layers,
          .hidden = 24,
          .kv_heads = 1,
          .heads = 2,
          .ffn = 16,
          .extra_config = fmt::format(R"("sliding_window": {})", window)};
}

TEST_P(Features, APreNormEncoderDecoderWithADistanceBias) {
  const std::string config = fmt::format(R"({}, "feed_forward_proj": "gated-gelu")", kShortReach);
  expect_conformance(variant_of(GetParam(), {.family = "t5", .heads = 3, .extra_config = config},
                                {.prompt = 15, .source = 35, .sequences = slow() ? 3 : 4}));
}

TEST_P(Features, APostNormEncoderDecoderWithASourceOfSeveralTiles) {
  expect_conformance(variant_of(GetParam(), {.family = "bart", .layers = slow() ? 1 : 2, .heads = 2, .head_size = 24},
                                {.prompt = 2, .source = 67}));
}

TEST_P(Features, AnEncoderDecoderWithScaledEmbeddings) {
  const TinyModel marian{.family = "marian", .layers = 1, .heads = 3, .extra_config = R"("scale_embedding": true)"};
  expect_conformance(variant_of(GetParam(), marian, {.prompt = 1, .source = 9, .sequences = slow() ? 3 : 20}));
}

TEST_P(Features, ALongSourceAndALongDecoder) {
  const TinyModel t5{.family = "t5", .layers = 1, .hidden = 16, .heads = 1, .head_size = slow() ? 8 : 64, .ffn = 8};
  expect_conformance(variant_of(GetParam(), t5, {.prompt = slow() ? 2 : 255, .source = 261, .sequences = 2}));
}

TEST_P(Features, ANanInASourceSpoilsOnlyItsSequence) {
  const Rig rig(variant_of(GetParam(), {.family = "t5", .layers = 1, .heads = 2}, {.prompt = 2, .source = 7}), true);
  std::vector<Script> scripts = rig.all_scripts();
  const std::vector<Choices> healthy = run_together(rig.backend(), scripts);
  scripts[1].source.back() = rig.last_token();
  const std::vector<Choices> results = run_together(rig.backend(), scripts);
  EXPECT_TRUE(same_bits(results[0], healthy[0]));
  EXPECT_EQ(std::ranges::count(results[1], false, &Choice::finite), std::ssize(healthy[1]));
  EXPECT_TRUE(same_bits(results[2], healthy[2]));
}

TEST_P(Features, AResidualBeyondTheRangeOfF16StaysFinite) {
  Program program = tiny_program({.family = "t5", .heads = 2, .dtype = dtype()});
  int enlarged = 0;
  for (Operation& operation : program.operations) {
    auto* linear = std::get_if<op::Linear>(&operation);
    if (linear == nullptr || !linear->weight.name().ends_with("wo.weight")) continue;
    // The outputs then have a deviation of about 66,000.
    std::vector<float> values = linear->weight.to_floats();
    for (float& value : values) value *= 0x1p16F;
    linear->weight = Weight::from_values({"wo", dtype(), linear->weight.rows(), linear->weight.columns()}, values);
    ++enlarged;
  }
  ASSERT_EQ(enlarged, 4);
  const auto backend = backend_for(program, 8, 1);
  const Script script{{1, 2}, 1, {{.offset = 0, .forced = 3}, {.offset = 1, .forced = 4}}, {0}, 0, {5, 6, 7}, {1}};
  const Choices choices = run_alone(*backend, script);
  const Choices expected =
      run_alone(*reference::make_backend(program, {.dtype = backend->info().dtype, .context = 8}), script);
  for (const int i : {0, 1}) {
    EXPECT_TRUE(choices[i].finite);
    EXPECT_NEAR(choices[i].logprob, expected[i].logprob, GetParam().tolerance);
  }
}

TEST_P(Features, AWindowWithinAPage) {
  for (const int window : {1, 5}) {
    SCOPED_TRACE(window);
    expect_conformance(variant_of(GetParam(), windowed(window, 1), {.prompt = slow() ? 18 : 70, .sequences = 2}));
  }
}

TEST_P(Features, AWindowThatSlidesOverPages) {
  expect_conformance(variant_of(GetParam(), windowed(21, 2), {.prompt = 34, .generated = slow() ? 4 : 36}));
}

/// The window's end passes position 256, and then its start does.
TEST_P(Features, AWindowThatCrossesABlockOfKeys) {
  expect_conformance(variant_of(GetParam(), windowed(3, 1), {.prompt = 255, .generated = 5, .sequences = 2}));
  if (!slow()) expect_conformance(variant_of(GetParam(), windowed(259, 1), {.prompt = 512, .generated = 5}));
}

TEST_P(Features, NormsOfQueryAndKeyHeads) {
  expect_conformance(variant_of(GetParam(), {.family = "qwen3", .layers = 1, .head_size = 24}, {.prompt = 18}));
  if (!slow()) {
    expect_conformance(variant_of(
        GetParam(),
        {.family = "qwen3", .layers = 1, .hidden = 16, .kv_heads = 1, .heads = 2, .head_size = 128, .ffn = 8},
        {.prompt = 37, .sequences = 6}));
  }
}

}  // namespace
}  // namespace unspool::test
