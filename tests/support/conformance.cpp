#include "support/conformance.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>
#include <set>

#include "backend/noise.h"
#include "backend/reference/reference_backend.h"
#include "base/arithmetic.h"
#include "base/fail.h"
#include "support/driver.h"

namespace unspool::test {

GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(Conformance);

void Conformance::SetUp() {
  const std::string reason = GetParam().skip_reason ? GetParam().skip_reason() : "";
  if (!reason.empty()) GTEST_SKIP() << reason;
}

namespace {

using Choices = std::vector<Choice>;

std::string describe(const Choice& choice) {
  std::string text = fmt::format("{}token {} at {}", choice.finite ? "" : "not finite, ", choice.token, choice.logprob);
  for (const auto& [id, logprob] : choice.alternatives) text += fmt::format(", {} at {}", id, logprob);
  return text;
}

testing::AssertionResult same_bits(const Choices& actual, const Choices& expected) {
  if (expected.empty() || actual.size() != expected.size()) {
    return testing::AssertionFailure() << actual.size() << " choices, against " << expected.size();
  }
  for (std::size_t i = 0; i < actual.size(); ++i) {
    if (actual[i] != expected[i] || !actual[i].finite) {
      return testing::AssertionFailure() << "pick " << i << " gave " << describe(actual[i]) << "\n  against "
                                         << describe(expected[i]);
    }
  }
  return testing::AssertionSuccess();
}

/// A back end, and scripts for it that never hold the last token.
class Rig {
 public:
  /// `poisoned` makes the last token's embedding NaN.
  explicit Rig(const ConformanceCase& test_case, bool poisoned = false)
      : case_(test_case), options_(test_case.options) {
    TinyModel model = case_.model;
    model.context = std::max(model.context, case_.prompt_tokens + case_.generated_tokens);
    if (poisoned) model.poisoned_token = last_token();
    program_ = tiny_program(model);
    options_.context = case_.prompt_tokens + case_.generated_tokens;
    options_.max_batch = std::max(case_.sequences, 2);
    // The last ids stand for those that a tokenizer has no text for.
    options_.choosable_tokens = std::max(1, model.vocabulary * 3 / 4);
    backend_ = case_.make_backend(program_, options_);
  }

  Backend& backend() const { return *backend_; }
  int sequences() const { return options_.max_batch; }
  int choosable_tokens() const { return options_.choosable_tokens; }
  TokenId last_token() const { return case_.model.vocabulary - 1; }

  std::unique_ptr<Backend> make_reference() const {
    return reference::make_backend(program_, {.dtype = backend_->info().dtype,
                                              .context = options_.context,
                                              .max_batch = options_.max_batch,
                                              .choosable_tokens = options_.choosable_tokens});
  }

  /// The pages of sequence number `index`, in any back end.
  std::vector<int> pages(int index, const Backend& backend) const {
    const int count = ceil_div(options_.context, backend.capacity().page_tokens);
    return page_range(index * count, count);
  }

  /// Script 0 fills the context, and each later one has a shorter prompt, down to one token. Picks are forced, greedy
  /// and sampled in turn, on some tokens of the prompt and on all that follow.
  Script script(int index) const {
    const int prompt = case_.prompt_tokens - (case_.prompt_tokens - 1) * index / (sequences() - 1);
    const int length = prompt + case_.generated_tokens;
    Script script{random_tokens(length, std::max(1, last_token()), index), prompt, {}, pages(index, backend())};
    const std::vector<TokenId> forced = random_tokens(length, case_.model.vocabulary, 100 + index);
    for (int position = 0; position < length; ++position) {
      if (position < prompt - 1 && position % 4 != 0) continue;
      Pick pick{.offset = position, .alternatives = position % 2 == 0 ? 3 : 0};
      if (position % 3 == 0) pick.forced = forced[position];
      if (position % 3 == 1) pick.sampling = sampling(index, position);
      script.picks.push_back(pick);
    }
    return script;
  }

  std::vector<Script> scripts() const {
    std::vector<Script> scripts(sequences());
    for (int i = 0; i < sequences(); ++i) scripts[i] = script(i);
    return scripts;
  }

  static Sampling sampling(int index, int position) {
    const int filters = (index + position / 3) % 4;
    return {1.25F, filters % 2 == 1 ? 7 : 0, filters >= 2 ? 0.8F : 1, draw_key(5, index, position)};
  }

  /// Fills every page with keys and values of NaN, where the model is poisoned.
  void dirty_pages() const {
    std::vector<Script> dirt = scripts();
    for (Script& script : dirt) {
      script.tokens.assign(options_.context, last_token());
      script.prompt_length = options_.context;
      script.picks.clear();
    }
    run_together(backend(), dirt);
  }

 private:
  const ConformanceCase& case_;
  BackendOptions options_;
  Program program_;
  std::unique_ptr<Backend> backend_;
};

/// The same script, asking the reference about the tokens that `choices` hold: each chosen one, then its alternatives.
Script score_choices(Script script, const Choices& choices) {
  std::vector<Pick> picks;
  for (std::size_t i = 0; i < choices.size(); ++i) {
    const int offset = script.picks[i].offset;
    picks.push_back({.offset = offset, .forced = choices[i].token, .alternatives = kMaxAlternatives});
    for (const TokenLogprob& other : choices[i].alternatives) picks.push_back({.offset = offset, .forced = other.id});
  }
  script.picks = picks;
  return script;
}

/// Near ties may fall either way, so a rank is checked by its log-probability and not by its id.
void expect_agreement(const Pick& pick, const Choice& choice, const Choice* scores, const ConformanceCase& test_case) {
  const float tolerance = test_case.tolerance;
  const std::vector<TokenLogprob>& ranking = scores->alternatives;
  ASSERT_TRUE(choice.finite);
  EXPECT_NEAR(choice.logprob, scores->logprob, tolerance);
  if (pick.forced) {
    EXPECT_EQ(choice.token, *pick.forced);
  } else if (pick.sampling.temperature == 0) {
    EXPECT_NEAR(choice.logprob, ranking.front().logprob, tolerance);
  } else if (pick.sampling.top_k > 0 && pick.sampling.top_k <= std::ssize(ranking)) {
    EXPECT_GE(choice.logprob, ranking[pick.sampling.top_k - 1].logprob - tolerance);
  }
  ASSERT_EQ(choice.alternatives.size(), std::min<std::size_t>(pick.alternatives, ranking.size()));
  std::set<TokenId> ids;
  for (std::size_t rank = 0; rank < choice.alternatives.size(); ++rank) {
    EXPECT_NEAR(choice.alternatives[rank].logprob, ranking[rank].logprob, tolerance) << "rank " << rank;
    EXPECT_NEAR(choice.alternatives[rank].logprob, scores[1 + rank].logprob, tolerance) << "rank " << rank;
    EXPECT_TRUE(ids.insert(choice.alternatives[rank].id).second) << "rank " << rank;
  }
}

TEST_P(Conformance, AgreesWithTheReference) {
  const Rig rig(GetParam());
  const auto reference = rig.make_reference();
  std::vector<Script> scripts = rig.scripts();
  scripts.front().picks.back().alternatives = kMaxAlternatives;
  const std::vector<Choices> results = run_together(rig.backend(), scripts);

  int draws = 0;
  int other_draws = 0;
  for (std::size_t i = 0; i < scripts.size(); ++i) {
    Script& script = scripts[i];
    script.pages = rig.pages(0, *reference);
    const Choices expected = run_alone(*reference, script);
    const Choices scores = run_alone(*reference, score_choices(script, results[i]));
    const Choice* next_scores = scores.data();
    for (std::size_t j = 0; j < script.picks.size(); ++j) {
      const Pick& pick = script.picks[j];
      const Choice& choice = results[i][j];
      SCOPED_TRACE(fmt::format("sequence {}, prompt of {}, position {}", i, script.prompt_length, pick.offset));
      expect_agreement(pick, choice, next_scores, GetParam());
      next_scores += 1 + choice.alternatives.size();
      EXPECT_TRUE(pick.forced || choice.token < rig.choosable_tokens());
      for (const TokenLogprob& other : choice.alternatives) EXPECT_LT(other.id, rig.choosable_tokens());
      if (pick.sampling.temperature == 0) continue;
      ++draws;
      other_draws += choice.token != expected[j].token ? 1 : 0;
    }
  }
  // Both use the same noise, so a draw differs only after a near tie, whose chance is about the error in the logits.
  EXPECT_LE(other_draws, std::ceil(2 * GetParam().tolerance * static_cast<float>(draws))) << "of " << draws << " draws";
}

TEST_P(Conformance, SameBitsAloneAndBatched) {
  const Rig rig(GetParam());
  std::vector<Script> scripts = rig.scripts();
  const std::vector<Choices> batched = run_together(rig.backend(), scripts);
  for (std::size_t i = 0; i < scripts.size(); ++i) {
    EXPECT_TRUE(same_bits(batched[i], run_alone(rig.backend(), scripts[i]))) << "sequence " << i;
  }
  // In small chunks the short prompts finish first, so that steps mix the roles, and in either order.
  const Chunking mixed{.prompt = ceil_div(GetParam().prompt_tokens, 4)};
  std::swap(scripts.front(), scripts[scripts.size() / 2]);
  std::vector<Choices> swapped = run_together(rig.backend(), scripts, mixed);
  std::swap(swapped.front(), swapped[scripts.size() / 2]);
  for (std::size_t i = 0; i < scripts.size(); ++i) EXPECT_TRUE(same_bits(swapped[i], batched[i])) << "sequence " << i;
}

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
    EXPECT_TRUE(same_bits(run_alone(rig.backend(), script, {.prompt = size}), whole)) << "chunks of " << size;
  }
}

TEST_P(Conformance, SameBitsOnShuffledAndDirtyPages) {
  const Rig rig(GetParam(), /*poisoned=*/true);
  std::vector<Script> scripts = rig.scripts();
  const std::vector<Choices> clean = run_together(rig.backend(), scripts);
  rig.dirty_pages();

  std::vector<int> shuffled = page_range(0, scripts.back().pages.back() + 1);
  std::ranges::shuffle(shuffled, std::mt19937(GetParam().model.seed));
  for (Script& script : scripts) {
    for (int& page : script.pages) page = shuffled[page];
  }
  const std::vector<Choices> dirty = run_together(rig.backend(), scripts);
  for (std::size_t i = 0; i < scripts.size(); ++i) EXPECT_TRUE(same_bits(dirty[i], clean[i])) << "sequence " << i;
}

TEST_P(Conformance, SameBitsWhenGeneratedTokensAreReplayed) {
  const Rig rig(GetParam());
  Script script = rig.script(0);
  script.prompt_length = std::max(1, script.prompt_length - 2 * GetParam().generated_tokens);
  const Choices one_by_one = run_alone(rig.backend(), script);
  script.pages = rig.pages(1, rig.backend());
  for (const int size : {1 << 20, 5}) {
    EXPECT_TRUE(same_bits(run_alone(rig.backend(), script, {.generated = size}), one_by_one)) << "spans of " << size;
  }
}

TEST_P(Conformance, AForkSharesFullPagesAndCopiesTheLast) {
  const Rig rig(GetParam());
  const int page_tokens = rig.backend().capacity().page_tokens;
  Script parent = rig.script(0);
  parent.prompt_length -= parent.prompt_length % page_tokens == 0 ? 1 : 0;
  const int fork = parent.prompt_length;
  std::erase_if(parent.picks, [&](const Pick& pick) { return pick.offset < fork; });
  Script child = parent;
  for (std::size_t i = fork; i < child.tokens.size(); ++i) child.tokens[i] = child.tokens[i - fork];
  const Choices child_alone = run_alone(rig.backend(), child);
  const Choices parent_alone = run_alone(rig.backend(), parent);

  const int partial = fork / page_tokens;
  child.pages = rig.pages(1, rig.backend());
  std::copy_n(parent.pages.begin(), partial, child.pages.begin());
  Step step{.copies = {{parent.pages[partial], child.pages[partial]}}};
  // Copies are made in order, so one may read what the last wrote.
  if (partial > 0) {
    const int spare = rig.pages(1, rig.backend()).front();
    step.copies = {{parent.pages[partial], spare}, {spare, child.pages[partial]}};
  }
  step.spans = {{Role::kGenerated, fork, {child.tokens[fork]}, {}, child.pages, {child.picks.front()}}};
  step.spans.front().picks.front().offset = 0;
  rig.backend().submit(step);
  Choices forked = rig.backend().collect();

  parent.start = fork;
  child.start = fork + 1;
  const std::vector<Choices> rest = run_together(rig.backend(), std::vector{parent, child});
  forked.insert(forked.end(), rest[1].begin(), rest[1].end());
  EXPECT_TRUE(same_bits(rest[0], parent_alone));
  EXPECT_TRUE(same_bits(forked, child_alone));
}

/// Generates from each script's prompt, which is already cached but for its last token. With `use_slots` it keeps as
/// many steps in flight as the back end takes, and never tells it a generated token.
std::vector<Choices> generate(Backend& backend, const std::vector<Script>& scripts, bool use_slots) {
  const int count = static_cast<int>(scripts.size());
  const int steps = static_cast<int>(scripts.front().tokens.size()) - scripts.front().prompt_length + 1;
  const int depth = use_slots ? backend.capacity().steps_in_flight : 1;
  std::vector<Choices> choices(count);
  for (int submitted = 0, collected = 0; collected < steps; ++collected) {
    for (; submitted < std::min(steps, collected + depth); ++submitted) {
      Step step;
      for (int i = 0; i < count; ++i) {
        const int position = scripts[i].prompt_length - 1 + submitted;
        const std::optional<int> slot = use_slots ? std::optional(count - 1 - i) : std::nullopt;
        Span span{Role::kPrompt, position, {scripts[i].tokens[position]}, {}, scripts[i].pages};
        span.picks = {{.sampling = i == 0 ? Sampling{} : Rig::sampling(i, position), .slot = slot}};
        if (submitted > 0) {
          span.role = Role::kGenerated;
          span.tokens = {use_slots ? 0 : choices[i].back().token};
          span.first_token_slot = slot;
        }
        step.spans.push_back(span);
      }
      backend.submit(step);
    }
    const Choices answers = backend.collect();
    for (int i = 0; i < count; ++i) choices[i].push_back(answers.at(i));
  }
  return choices;
}

TEST_P(Conformance, SlotsCarryTokensBetweenStepsInFlight) {
  const Rig rig(GetParam());
  std::vector<Script> scripts = rig.scripts();
  scripts.resize(std::min(rig.sequences(), rig.backend().capacity().step_tokens));
  std::vector<Script> prompts = scripts;
  for (Script& prompt : prompts) {
    prompt.tokens.resize(--prompt.prompt_length);
    prompt.picks.clear();
  }
  run_together(rig.backend(), prompts);
  const std::vector<Choices> pipelined = generate(rig.backend(), scripts, /*use_slots=*/true);
  const std::vector<Choices> waiting = generate(rig.backend(), scripts, /*use_slots=*/false);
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
  std::vector<Script> scripts = rig.scripts();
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
  const Span bad_token{.tokens = {rig.last_token() + 1}, .pages = {0}};
  const Span bad_page{.tokens = {0}, .pages = {rig.backend().capacity().pages}};
  EXPECT_THROW(rig.backend().submit({.spans = {bad_token}}), Error);
  EXPECT_THROW(rig.backend().submit({.spans = {bad_page}}), Error);
  EXPECT_TRUE(same_bits(run_alone(rig.backend(), script), before));
}

}  // namespace
}  // namespace unspool::test
