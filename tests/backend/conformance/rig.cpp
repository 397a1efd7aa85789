#include "backend/conformance/rig.h"

#include <algorithm>
#include <cmath>
#include <set>
#include <utility>

#include "backend/conformance/router_margins.h"
#include "backend/reference/reference_backend.h"
#include "backend/sampling/noise.h"
#include "base/arithmetic.h"
#include "base/fail.h"

namespace unspool::test {
namespace {

std::string describe(const Choice& choice) {
  std::string text = fmt::format("{}token {} at {}", choice.finite ? "" : "not finite, ", choice.token, choice.logprob);
  for (const auto& [id, logprob] : choice.alternatives) text += fmt::format(", {} at {}", id, logprob);
  for (const BeamCandidate& beam : choice.candidates) {
    text += fmt::format(", {} after beam {} at {}", beam.token, beam.parent, beam.score);
  }
  return text;
}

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

}  // namespace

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

Rig::Rig(const ConformanceCase& test_case, bool poisoned) : case_(test_case), options_(test_case.options) {
  TinyModel model = case_.model;
  options_.context = case_.prompt_tokens + case_.generated_tokens;
  model.context = std::max({model.context, options_.context, case_.source_tokens});
  if (poisoned) model.poisoned_token = last_token();
  program_ = case_.make_program(model);
  if (program_.has_encoder()) options_.context = std::max(options_.context, case_.source_tokens);
  options_.max_batch = std::max(case_.sequences, 2);
  // The last ids stand for those that a tokenizer has no text for.
  options_.choosable_tokens = std::max(1, model.vocabulary * 3 / 4);
  backend_ = make_roomy_backend(case_.make_backend, program_, options_);
}

std::unique_ptr<Backend> Rig::make_reference() const {
  return reference::make_backend(program_, {.dtype = backend_->info().dtype,
                                            .context = options_.context,
                                            .max_batch = options_.max_batch,
                                            .choosable_tokens = options_.choosable_tokens,
                                            .quantisation = options_.quantisation,
                                            .fp8_cache = options_.fp8_cache});
}

std::vector<int> Rig::pages(int index, const Backend& backend) const {
  const int count = ceil_div(options_.context, backend.capacity().page_tokens);
  return page_range(index * count, count);
}

int Rig::page_count() const { return pages(sequences() * (program_.has_encoder() ? 2 : 1), backend()).front(); }

void Rig::place(Script& script, int index, const Backend& backend) const {
  script.pages = pages(index, backend);
  join_cache_groups(script, index, backend.capacity());
  if (program_.has_encoder()) script.source_pages = pages(sequences() + index, backend);
}

void Rig::move(Script& script, int index) const {
  script.pages = pages(index, backend());
  join_cache_groups(script, index, backend().capacity());
}

Script Rig::script(int index) const {
  const auto shrunk = [&](int longest, int rank) { return longest - (longest - 1) * rank / (sequences() - 1); };
  const int prompt = shrunk(case_.prompt_tokens, index);
  const int length = prompt + case_.generated_tokens;
  const int vocabulary = std::max(1, last_token());
  Script script{random_tokens(length, vocabulary, index), prompt};
  if (program_.has_encoder()) {
    script.source = random_tokens(shrunk(case_.source_tokens, (index + 1) % sequences()), vocabulary, 200 + index);
  }
  place(script, index, backend());
  script.is_long = is_long(length, backend().capacity());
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

std::vector<Script> Rig::all_scripts() const {
  std::vector<Script> scripts(sequences());
  for (int i = 0; i < sequences(); ++i) scripts[i] = script(i);
  return scripts;
}

SamplingParams Rig::sampling(int index, int position) {
  const int filters = (index + position / 3) % 4;
  return {1.25F, filters % 2 == 1 ? 7 : 0, filters >= 2 ? 0.8F : 1, 0, draw_key(5, index, position)};
}

Script Rig::dirt(int index) const {
  Script dirt = script(index);
  dirt.tokens.assign(options_.context, last_token());
  dirt.prompt_length = options_.context;
  dirt.is_long = is_long(options_.context, backend().capacity());
  dirt.picks.clear();
  if (program_.has_encoder()) dirt.source = dirt.tokens;
  return dirt;
}

void Rig::dirty_pages() const {
  std::vector<Script> scripts(sequences());
  for (int i = 0; i < sequences(); ++i) scripts[i] = dirt(i);
  run_together(backend(), scripts);
}

void Rig::expect_agreement_with_reference() const {
  const auto reference = make_reference();
  std::vector<Script> scripts = all_scripts();
  scripts.front().picks.back().alternatives = kMaxAlternatives;
  if (case_.tolerance > 0) {
    // A router's logits are smaller than the model's, and have met fewer roundings.
    const RouterMargins margins(program_, options_, backend().info().dtype, case_.tolerance / 3);
    for (Script& script : scripts) margins.avoid_near_ties(script, std::max(1, last_token()));
  }
  const std::vector<Choices> results = run_together(backend(), scripts);

  int draws = 0;
  int other_draws = 0;
  for (std::size_t i = 0; i < scripts.size(); ++i) {
    Script& script = scripts[i];
    place(script, 0, *reference);
    script.window_pages.clear();
    const Choices expected = run_alone(*reference, script);
    const Choices scores = run_alone(*reference, score_choices(script, results[i]));
    const Choice* next_scores = scores.data();
    for (std::size_t j = 0; j < script.picks.size(); ++j) {
      const Pick& pick = script.picks[j];
      const Choice& choice = results[i][j];
      SCOPED_TRACE(fmt::format("sequence {}, prompt of {}, position {}", i, script.prompt_length, pick.offset));
      expect_agreement(pick, choice, next_scores, case_);
      next_scores += 1 + choice.alternatives.size();
      EXPECT_TRUE(pick.forced || choice.token < choosable_tokens());
      for (const TokenLogprob& other : choice.alternatives) EXPECT_LT(other.id, choosable_tokens());
      if (pick.sampling.temperature == 0) continue;
      ++draws;
      other_draws += choice.token != expected[j].token ? 1 : 0;
    }
  }
  // Both use the same noise, so a draw differs only after a near tie, whose chance is about the error in the logits.
  EXPECT_LE(other_draws, std::ceil(2 * case_.tolerance * static_cast<float>(draws))) << "of " << draws << " draws";
}

void Rig::expect_same_bits_alone_and_batched() const {
  std::vector<Script> scripts = all_scripts();
  const std::vector<Choices> batched = run_together(backend(), scripts);
  for (std::size_t i = 0; i < scripts.size(); ++i) {
    EXPECT_TRUE(same_bits(batched[i], run_alone(backend(), scripts[i]))) << "sequence " << i;
  }
  // In small chunks the short prompts finish first, so that steps mix the phases, and in either order.
  const Chunking mixed{.prefill = ceil_div(case_.prompt_tokens, 4)};
  std::swap(scripts.front(), scripts[scripts.size() / 2]);
  std::vector<Choices> swapped = run_together(backend(), scripts, mixed);
  std::swap(swapped.front(), swapped[scripts.size() / 2]);
  for (std::size_t i = 0; i < scripts.size(); ++i) EXPECT_TRUE(same_bits(swapped[i], batched[i])) << "sequence " << i;
}

void Rig::expect_same_bits_in_a_fork() const {
  const Capacity& capacity = backend().capacity();
  Script parent = script(0);
  parent.prompt_length -= parent.prompt_length % capacity.page_tokens == 0 ? 1 : 0;
  const int fork = parent.prompt_length;
  std::erase_if(parent.picks, [&](const Pick& pick) { return pick.offset < fork; });
  Script child = parent;
  for (std::size_t i = fork; i < child.tokens.size(); ++i) child.tokens[i] = child.tokens[i - fork];
  const Choices child_alone = run_alone(backend(), child);
  // The parent goes on from this snapshot, and the child from a copy of a copy.
  const bool has_state = capacity.states > 0;
  if (has_state) parent.snapshots = {{fork - 1, 0}};
  const Choices parent_alone = run_alone(backend(), parent);

  move(child, 1);
  const int partial = fork / capacity.page_tokens;
  const auto share = [&](const std::vector<int>& parents, std::vector<int>& own) -> std::vector<PageCopy> {
    const int spare = own.front();
    std::copy_n(parents.begin(), partial, own.begin());
    // Copies are made in order, so one may read what the last wrote.
    if (partial > 0) return {{parents[partial], spare}, {spare, own[partial]}};
    return {{parents[partial], own[partial]}};
  };
  Step step{.copies = share(parent.pages, child.pages)};
  if (capacity.window > 0) step.window_copies = share(parent.window_pages, child.window_pages);
  if (has_state) step.state_copies = {{0, parent.state}, {parent.state, child.state}};
  step.spans = {span_at(child, fork, child.tokens[fork])};
  step.spans.front().picks = {child.picks.front()};
  step.spans.front().picks.front().offset = 0;
  backend().submit(step);
  Choices forked = backend().collect();

  parent.start = fork;
  child.start = fork + 1;
  const std::vector<Choices> rest = run_together(backend(), std::vector{parent, child});
  forked.insert(forked.end(), rest[1].begin(), rest[1].end());
  EXPECT_TRUE(same_bits(rest[0], parent_alone));
  EXPECT_TRUE(same_bits(forked, child_alone));
}

void Rig::expect_same_bits_on_lent_window_pages() const {
  std::vector<Script> scripts = {script(0), dirt(1)};
  const Choices on_own_pages = run_alone(backend(), scripts.front());
  for (Script& script : scripts) script.window_pages.clear();
  EXPECT_TRUE(same_bits(run_together(backend(), scripts, {.prefill = case_.slow ? 11 : 5}).front(), on_own_pages));
}

ConformanceCase variant_of(ConformanceCase test_case, TinyModel model, const Lengths& lengths) {
  model.dtype = test_case.model.dtype;
  test_case.model = std::move(model);
  test_case.prompt_tokens = lengths.prompt;
  test_case.generated_tokens = lengths.generated;
  test_case.source_tokens = lengths.source;
  test_case.sequences = lengths.sequences;
  return test_case;
}

ConformanceCase variant_of(const ConformanceCase& test_case, std::function<Program(const TinyModel&)> make_program,
                           const Lengths& lengths) {
  ConformanceCase variant = variant_of(test_case, TinyModel{}, lengths);
  variant.make_program = std::move(make_program);
  return variant;
}

void expect_conformance(const ConformanceCase& test_case) {
  const Rig rig(test_case, /*poisoned=*/true);
  rig.dirty_pages();
  rig.expect_agreement_with_reference();
  if (test_case.slow && std::max(test_case.prompt_tokens, test_case.source_tokens) > 64) return;
  rig.expect_same_bits_alone_and_batched();
  if (rig.backend().capacity().window > 0) rig.expect_same_bits_on_lent_window_pages();
}

}  // namespace unspool::test
