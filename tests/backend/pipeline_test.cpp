#include <gmock/gmock.h>

#include <numeric>

#include "backend/conformance/rig.h"
#include "backend/conformance/sketch.h"
#include "backend/cpu/cpu_backend.h"
#include "backend/pipeline/micro_batches.h"
#include "backend/reference/reference_backend.h"
#include "program/parts.h"
#include "support/pipelines.h"

namespace unspool::test {
namespace {

ConformanceCase case_of(const std::string& name, const TinyModel& model,
                        const BackendFactory& make = cpu::make_backend) {
  return {.name = name,
          .make_backend = pipeline_of(cpu::make_backend, make),
          .model = model,
          .options = {.threads = 1},
          .chunk_sizes = {1, 7}};
}

std::vector<ConformanceCase> cases() {
  return {case_of("gpt2", {.family = "gpt2"}), case_of("hybrid", {.family = "qwen3_5_moe"}),
          case_of("shared_keys", {.family = "gemma4", .layers = 4, .extra_config = kSmallGemma4}),
          case_of("reference", {.family = "gemma3"}, reference::make_backend)};
}

/// The reference's pages are half as long as the CPU's, as a GPU's are.
ConformanceCase feature_case() {
  ConformanceCase made = case_of("reference", {}, reference::make_backend);
  made.slow = true;
  made.stored_format_tolerance = 0.3F;
  return made;
}

INSTANTIATE_TEST_SUITE_P(Pipeline, Conformance, testing::ValuesIn(cases()), testing::PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(Pipeline, Features, testing::Values(feature_case()), testing::PrintToStringParamName());

TEST(Pipeline, GivesTheBitsOfOneDeviceInEveryFamily) {
  std::vector<const char*> families(kFamilies.begin(), kFamilies.end());
  families.insert(families.end(), kNewerFamilies.begin(), kNewerFamilies.end());
  for (const char* family : families) {
    ConformanceCase test_case = case_of(family, {.family = family, .layers = 3});
    const Rig cut(test_case);
    test_case.make_backend = cpu::make_backend;
    const Rig whole(test_case);
    EXPECT_EQ(cut.backend().info().device, "cpu,cpu,cpu,cpu") << family;
    EXPECT_TRUE(same_bits(run_alone(cut.backend(), cut.script(0)), run_alone(whole.backend(), whole.script(0))))
        << family;
  }
}

TEST(LayerCuts, OnlyTheResidualStreamCrosses) {
  for (const char* family : {"gpt2", "llama", "codegen", "gemma3", "qwen3_next", "deepseek_v3"}) {
    const Program program = tiny_program({.family = family, .layers = 3});
    const LayerCuts cuts(program);
    ASSERT_EQ(cuts.layers(), 3) << family;
    const Program middle = cuts.part(1, 2);
    EXPECT_EQ(middle.input_width(), program.values.front().width) << family;
    EXPECT_EQ(middle.export_width(), program.values.front().width) << family;
    EXPECT_EQ(count_stages<fused::Linear>(cuts.part(LayerCuts::kStart, 0)), 0) << family;
  }
}

TEST(LayerCuts, LayersThatShareKeysStayTogether) {
  const Program program = tiny_program({.family = "gemma4", .layers = 6, .extra_config = kSmallGemma4});
  const LayerCuts cuts(program);
  EXPECT_TRUE(cuts.can_cut(1));
  EXPECT_FALSE(cuts.can_cut(4));
  EXPECT_FALSE(cuts.can_cut(5));
  EXPECT_FALSE(LayerCuts(tiny_program({.family = "t5"})).can_cut(1));
}

TEST(HostExperts, TheProgramComputesTheSameWithItsSharedExpertApart) {
  for (const char* family : {"qwen3_moe", "qwen3_5_moe", "deepseek_v3"}) {
    ConformanceCase test_case{.model = {.family = family, .layers = 3}, .options = {.threads = 1}};
    test_case.make_backend = [](const Program& program, const BackendOptions& options) {
      const Program moved = with_host_experts(program, 1);
      EXPECT_TRUE(has_host_experts(moved));
      return cpu::make_backend(moved, options);
    };
    Rig(test_case).expect_agreement_with_reference();
  }
}

Span span_of(Phase phase, int position, int length) {
  Span span{.phase = phase, .position = position, .tokens = std::vector<TokenId>(length)};
  std::iota(span.tokens.begin(), span.tokens.end(), position);
  return span;
}

std::vector<int> rows_of(const std::vector<MicroBatch>& batches) {
  std::vector<int> rows(batches.size());
  std::ranges::transform(batches, rows.begin(), &MicroBatch::rows);
  return rows;
}

TEST(MicroBatches, APromptIsCutEvenlyAndKeepsItsPicksAndSnapshots) {
  Step step{.copies = {{1, 2}}, .spans = {span_of(Phase::kPrefill, 100, 31)}};
  step.spans[0].picks = {{.offset = 30}};
  step.spans[0].snapshots = {{.offset = 10, .state = 4}, {.offset = 11, .state = 5}};
  const std::vector<MicroBatch> batches = cut_into_micro_batches(step, 10);
  ASSERT_THAT(rows_of(batches), testing::ElementsAre(11, 11, 9));
  EXPECT_EQ(step_of(step, batches[0]).copies.size(), 1U);
  const Step second = step_of(step, batches[1]);
  EXPECT_TRUE(second.copies.empty() && second.spans[0].picks.empty());
  EXPECT_EQ(second.spans[0].position, 111);
  EXPECT_EQ(second.spans[0].tokens.front(), 111);
  EXPECT_THAT(second.spans[0].snapshots, testing::ElementsAre(testing::FieldsAre(0, 5)));
  EXPECT_EQ(step_of(step, batches[2]).spans[0].picks.at(0).offset, 8);
  EXPECT_THAT(rows_of(cut_into_micro_batches(step, 16)), testing::ElementsAre(31));
}

TEST(MicroBatches, DraftsAndSearchesStayWhole) {
  Step step{.spans = {span_of(Phase::kDecode, 9, 5)}, .searches = {{.first_span = 1, .slots = {0, 1, 2}}}};
  step.spans.resize(5, span_of(Phase::kDecode, 3, 1));
  const std::vector<MicroBatch> batches = cut_into_micro_batches(step, 1);
  ASSERT_THAT(rows_of(batches), testing::ElementsAre(5, 3, 1));
  EXPECT_EQ(step_of(step, batches[1]).searches.at(0).first_span, 0);
}

}  // namespace
}  // namespace unspool::test
