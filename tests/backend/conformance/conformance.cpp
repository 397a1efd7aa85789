#include "backend/conformance/conformance.h"

#include <algorithm>
#include <numeric>
#include <random>

#include "backend/conformance/rig.h"
#include "base/fail.h"

namespace unspool::test {

GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(Conformance);
GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(Features);

void Conformance::SetUp() {
  const std::string reason = GetParam().skip_reason ? GetParam().skip_reason() : "";
  if (!reason.empty()) GTEST_SKIP() << reason;
}

std::unique_ptr<Backend> Features::backend_for(const Program& program, int context, int max_batch, int choosable) {
  BackendOptions options = GetParam().options;
  options.context = context;
  options.max_batch = max_batch;
  options.choosable_tokens = choosable;
  return GetParam().make_backend(program, options);
}

namespace {

TEST_P(Conformance, AgreesWithTheReference) { Rig(GetParam()).expect_agreement_with_reference(); }

TEST_P(Conformance, SameBitsAloneAndBatched) { Rig(GetParam()).expect_same_bits_alone_and_batched(); }

TEST_P(Conformance, SameBitsForEveryChunkSize) {
  const Rig rig(GetParam());
  Script script = rig.script(0);
  script.tokens.resize(script.prompt_length + 1);
  const Choices whole = run_alone(rig.backend(), script);
  std::vector<int> sizes = GetParam().chunk_sizes;
  if (sizes.empty()) {
    sizes.resize(script.prompt_length - 1);
    std::iota(sizes.begin(), sizes.end(), 1);
  }
  Script other = script;
  other.tokens = random_tokens(script.prompt_length, rig.last_token() + 1, 99);
  other.picks.clear();
  for (const int size : sizes) {
    // Another sequence overwrites the pages, so that a chunk cannot live off the last run's keys.
    run_alone(rig.backend(), other);
    EXPECT_TRUE(same_bits(run_alone(rig.backend(), script, {.prefill = size}), whole)) << "chunks of " << size;
  }
}

TEST_P(Conformance, SameBitsOnShuffledAndDirtyPages) {
  const Rig rig(GetParam(), /*poisoned=*/true);
  std::vector<Script> scripts = rig.all_scripts();
  const std::vector<Choices> clean = run_together(rig.backend(), scripts);
  rig.dirty_pages();

  std::vector<int> shuffled = page_range(0, rig.page_count());
  std::ranges::shuffle(shuffled, std::mt19937(GetParam().model.seed));
  int last_state = rig.sequences();
  for (Script& script : scripts) {
    for (int& page : script.pages) page = shuffled[page];
    for (int& page : script.source_pages) page = shuffled[page];
    join_cache_groups(script, --last_state, rig.backend().capacity());
  }
  const std::vector<Choices> dirty = run_together(rig.backend(), scripts);
  for (std::size_t i = 0; i < scripts.size(); ++i) EXPECT_TRUE(same_bits(dirty[i], clean[i])) << "sequence " << i;
  if (rig.backend().capacity().window > 0) rig.expect_same_bits_on_lent_window_pages();
}

TEST_P(Conformance, SameBitsWhenGeneratedTokensAreReplayed) {
  const Rig rig(GetParam());
  Script script = rig.script(0);
  script.prompt_length = std::max(1, script.prompt_length - 2 * GetParam().generated_tokens);
  const Choices one_by_one = run_alone(rig.backend(), script);
  rig.move(script, 1);
  for (const int size : {1 << 20, 5}) {
    EXPECT_TRUE(same_bits(run_alone(rig.backend(), script, {.decode = size}), one_by_one)) << "spans of " << size;
  }
}

TEST_P(Conformance, AForkSharesFullPagesAndCopiesTheLast) { Rig(GetParam()).expect_same_bits_in_a_fork(); }

TEST_P(Conformance, SlotsCarryTokensBetweenStepsInFlight) {
  const Rig rig(GetParam());
  std::vector<Script> scripts = rig.all_scripts();
  scripts.resize(std::min(rig.sequences(), rig.backend().capacity().step_tokens));
  const auto pick = [](int i, int position) {
    return Pick{.sampling = i == 0 ? SamplingParams{} : Rig::sampling(i, position)};
  };
  const int steps = GetParam().generated_tokens + 1;
  const auto run = [&](bool use_slots) {
    // Keys and values outlast a run, but a state has moved on.
    if (use_slots || rig.backend().capacity().states > 0) {
      for (const Script& script : scripts) prefill(rig.backend(), script, script.prompt_length - 1);
    }
    return generate(rig.backend(), scripts, {steps, pick, use_slots});
  };
  const std::vector<Choices> pipelined = run(/*use_slots=*/true);
  const std::vector<Choices> waiting = run(/*use_slots=*/false);
  for (std::size_t i = 0; i < scripts.size(); ++i) EXPECT_TRUE(same_bits(pipelined[i], waiting[i])) << "sequence " << i;
}

TEST_P(Conformance, SeveralPicksMayNameOneToken) {
  const Rig rig(GetParam());
  Script script = rig.script(rig.sequences() - 1);
  script.tokens.resize(2);
  script.picks.clear();
  for (const int position : {0, 1}) {
    for (int i = 0; i < rig.sequences(); ++i) script.picks.push_back({position, Rig::sampling(i, position)});
  }
  const Choices together = run_alone(rig.backend(), script);
  const std::vector<Pick> picks = script.picks;
  for (int i = 0; i < rig.sequences(); ++i) {
    const int later = rig.sequences() + i;
    script.picks = {picks[i], picks[later]};
    EXPECT_TRUE(same_bits({together[i], together[later]}, run_alone(rig.backend(), script))) << "pick " << i;
  }
}

TEST_P(Conformance, ANanRowFailsAlone) {
  const Rig rig(GetParam(), /*poisoned=*/true);
  std::vector<Script> scripts = rig.all_scripts();
  const std::vector<Choices> healthy = run_together(rig.backend(), scripts);

  // One sequence is spoilt from its first prompt token, and another from its first generated one.
  const std::vector<int> spoilt_from = {0, scripts[1].prompt_length};
  for (const int i : {0, 1}) scripts[i].tokens[spoilt_from[i]] = rig.last_token();
  const std::vector<Choices> results = run_together(rig.backend(), scripts);
  for (std::size_t i = 0; i < scripts.size(); ++i) {
    for (std::size_t j = 0; j < results[i].size(); ++j) {
      SCOPED_TRACE(fmt::format("sequence {}, position {}", i, scripts[i].picks[j].offset));
      if (i < spoilt_from.size() && scripts[i].picks[j].offset >= spoilt_from[i]) {
        EXPECT_FALSE(results[i][j].finite);
        EXPECT_EQ(results[i][j].token, 0);
      } else {
        EXPECT_TRUE(same_bits({results[i][j]}, {healthy[i][j]}));
      }
    }
  }
}

TEST_P(Conformance, RefusesABadStepAndGoesOn) {
  const Rig rig(GetParam());
  const Script script = rig.script(rig.sequences() - 1);
  const Choices before = run_alone(rig.backend(), script);
  const Span bad_token = span_at(script, 0, rig.last_token() + 1);
  Span bad_page = span_at(script, 0, 0);
  bad_page.pages.front() = rig.backend().capacity().pages;
  EXPECT_THROW(rig.backend().submit({.spans = {bad_token}}), Error);
  EXPECT_THROW(rig.backend().submit({.spans = {bad_page}}), Error);
  EXPECT_TRUE(same_bits(run_alone(rig.backend(), script), before));
}

}  // namespace
}  // namespace unspool::test
