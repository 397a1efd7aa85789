// Beam steps: what they rank, on logits that are known exactly, and what they keep in the cache, on real models.

#include <algorithm>
#include <cmath>
#include <set>
#include <string>
#include <string_view>

#include "backend/conformance/naive_search.h"
#include "backend/conformance/rig.h"
#include "backend/conformance/sketch.h"
#include "backend/reference/interpreter.h"
#include "support/bigram_model.h"

namespace unspool::test {
namespace {

using Searches = std::vector<Search>;

std::unique_ptr<Backend> searcher(const ConformanceCase& test_case, const Program& program, const Searches& searches,
                                  int choosable = 0) {
  BackendOptions options = room_for(searches, test_case.options);
  options.choosable_tokens = choosable;
  return make_roomy_backend(test_case.make_backend, program, options);
}

int page_tokens_of(ConformanceCase test_case) {
  // This model's heads are too small for it.
  test_case.options.fp8_cache = false;
  const BigramModel model({0}, {test_case.model.dtype});
  return searcher(test_case, model.program(), {{.prompt = {0}}})->capacity().page_tokens;
}

void expect_same_traces(const Trace& actual, const Trace& expected) {
  ASSERT_EQ(actual.size(), expected.size());
  for (std::size_t step = 0; step < actual.size(); ++step) {
    ASSERT_TRUE(same_bits(actual[step], expected[step])) << "step " << step;
  }
}

/// Runs the searches with beams that the back end seats, and holds each to the naive search.
std::vector<Trace> expect_naive_ranking(const ConformanceCase& test_case, const BigramModel& model,
                                        const Searches& searches, int choosable = 0) {
  const auto logits = [&](const std::vector<TokenId>& tokens) {
    const std::span<const float> row = model.logits_after(tokens.back());
    return std::vector(row.begin(), row.end());
  };
  std::vector<Trace> traces =
      run_searches(*searcher(test_case, model.program(), searches, choosable), searches, Seater::kBackend);
  for (std::size_t i = 0; i < searches.size(); ++i) {
    SCOPED_TRACE(testing::Message() << "search " << i);
    NaiveSearch{logits, 5e-5F, choosable}.expect_agreement(searches[i], traces[i]);
  }
  return traces;
}

/// Some of the last beams, run again as ordinary sequences, must give the log-probabilities that the search reported.
void expect_beams_replay(Backend& backend, const Search& search, const Trace& trace) {
  std::vector<Beam> beams = {{search.prompt}};
  for (const Choices& choices : trace) beams = advance(beams, choices.front().candidates, search);
  const auto length = static_cast<int>(search.prompt.size());
  const int pages = backend.capacity().pages / backend.capacity().slots / (search.source.empty() ? 1 : 2);
  for (const int index : std::set{0, search.width / 2, search.width - 1}) {
    const Beam& beam = beams[index];
    ASSERT_TRUE(std::isfinite(beam.score));
    Script script{{beam.tokens.begin(), beam.tokens.end() - 1}, length, {}, page_range(0, pages), 0, search.source};
    if (!search.source.empty()) script.source_pages = page_range(pages, pages);
    script.is_long = is_long(length + search.steps, backend.capacity());
    for (int i = length; i < std::ssize(beam.tokens); ++i)
      script.picks.push_back({.offset = i - 1, .forced = beam.tokens[i]});
    const Choices choices = run_alone(backend, script, {.decode = 1 << 20});
    for (std::size_t i = 0; i < choices.size(); ++i) {
      ASSERT_NEAR(beam.logprobs[i], choices[i].logprob, 1e-5)
          << "beam " << index << " of " << search.width << ", step " << i;
    }
  }
}

/// Gives the traces, once it has shown that they do not depend on who seats the beams, or on the batch.
std::vector<Trace> expect_sound_cache(Backend& backend, const Searches& searches) {
  std::vector<Trace> traces = run_searches(backend, searches, Seater::kBackend);
  for (std::size_t i = 0; i < searches.size(); ++i) {
    SCOPED_TRACE(testing::Message() << "search " << i);
    expect_same_traces(run_searches(backend, {&searches[i], 1}, Seater::kHost).front(), traces[i]);
    expect_beams_replay(backend, searches[i], traces[i]);
  }
  return traces;
}

/// The reference's logits, computed from the first token on.
std::vector<float> recompute(const reference::Interpreter& interpreter, const std::vector<TokenId>& source,
                             const std::vector<TokenId>& tokens) {
  constexpr int kPages = 8;
  reference::KvCache cache{{2 * kPages, interpreter.page_floats()},
                           {kPages, interpreter.window_page_floats()},
                           {1, interpreter.state_floats()}};
  const auto last = static_cast<int>(tokens.size()) - 1;
  const Span span{.tokens = tokens,
                  .pages = page_range(0, kPages),
                  .picks = {{.offset = last}},
                  .source_length = static_cast<int>(source.size()),
                  .source_pages = page_range(kPages, kPages),
                  .window_pages = page_range(0, kPages)};
  interpreter.encode({source, span.source_pages}, cache);
  for (int offset = 0; offset < last; ++offset) interpreter.trace(span, offset, cache);
  return interpreter.trace(span, last, cache).back();
}

TinyModel small_model(std::string_view family, DType dtype) {
  return {.family = std::string(family),
          .layers = 1,
          .hidden = 16,
          .kv_heads = 2,
          .heads = 2,
          .ffn = 16,
          .context = 128,
          .dtype = dtype};
}

/// Prompts end before a page boundary and on one.
TEST_P(Conformance, BeamsKeepTheirParentsCache) {
  TinyModel model = GetParam().model;
  const int page_tokens = page_tokens_of(GetParam());
  const int steps = GetParam().generated_tokens + 1;
  model.context = std::max({model.context, page_tokens + steps, GetParam().source_tokens});
  const Program program = GetParam().make_program(model);
  Searches searches = {{random_tokens(page_tokens - 1, model.vocabulary, 1), 3, steps},
                       {random_tokens(page_tokens, model.vocabulary, 2), 2, steps}};
  if (program.has_encoder()) {
    searches[0].source = random_tokens(GetParam().source_tokens, model.vocabulary, 3);
    searches[1].source = random_tokens(3, model.vocabulary, 4);
  }
  expect_sound_cache(*searcher(GetParam(), program, searches), searches);
}

TEST_P(Features, BeamsOverThreePagesAgreeWithASearchWithoutACache) {
  const int page_tokens = page_tokens_of(GetParam());
  for (const std::string_view family : {"llama", "t5", "window", "state"}) {
    SCOPED_TRACE(family);
    const TinyModel model = small_model(family, dtype());
    const Program program = family == "window"  ? layered_program(model, {{.window = 5}, {}})
                            : family == "state" ? layered_program(model, {{.delta_net = kSmallDeltaNet}, {}})
                                                : tiny_program(model);
    Searches searches = {{random_tokens(page_tokens - 3, model.vocabulary, 1), 4, page_tokens + 6, {7}}};
    if (!slow()) searches.push_back({random_tokens(1, model.vocabulary, 2), 1, 2 * page_tokens + 3});
    if (!slow()) searches.push_back({random_tokens(page_tokens, model.vocabulary, 3), 3, page_tokens + 3});
    for (Search& search : searches) {
      if (program.has_encoder()) search.source = random_tokens(5 * search.width, model.vocabulary, 4);
    }
    const auto backend = searcher(GetParam(), program, searches);
    const std::vector<Trace> traces = expect_sound_cache(*backend, searches);
    const reference::Interpreter interpreter(program, {program, model.context}, backend->info().dtype, std::nullopt);
    const auto logits = [&](const std::vector<TokenId>& tokens) {
      return recompute(interpreter, searches[0].source, tokens);
    };
    NaiveSearch{logits, GetParam().tolerance + kRoundingTolerance}.expect_agreement(searches[0], traces[0]);
  }
}

/// A GPU lists pages in runs of 256 tokens.
TEST_P(Features, BeamsKeepTheirCacheAfterALongPrompt) {
  TinyModel model = small_model("llama", dtype());
  model.context = 300;
  const Searches searches = {{random_tokens(slow() ? 270 : 253, model.vocabulary, 1), 3, slow() ? 5 : 25}};
  expect_sound_cache(*searcher(GetParam(), tiny_program(model), searches), searches);
}

TEST_P(Features, WideSearchesKeepTheirCache) {
  const int page_tokens = page_tokens_of(GetParam());
  const int steps = slow() ? 4 : page_tokens + 5;
  for (const char* family : {"llama", "bart"}) {
    SCOPED_TRACE(family);
    const Program program = tiny_program(small_model(family, dtype()));
    Searches searches = {{random_tokens(page_tokens - 2, 101, 1), slow() ? 9 : kMaxBeams, steps}};
    if (!slow()) searches.push_back({random_tokens(page_tokens - 1, 101, 2), 17, steps});
    for (Search& search : searches) {
      if (program.has_encoder()) search.source = random_tokens(search.width + 5, 101, 3);
    }
    expect_sound_cache(*searcher(GetParam(), program, searches), searches);
  }
}

TEST_P(Features, BeamsOfEveryWidthRankAsANaiveSearchDoes) {
  const BigramModel model(random_logits(131, 1), {dtype()});
  Searches searches;
  for (int width = 1; width <= kMaxBeams; ++width) {
    const bool is_edge = width <= 2 || width == kMaxBeams;
    if (!is_edge && (slow() || (width > 9 && (width + 1) % 16 > 2))) continue;
    searches.push_back({{width}, width, slow() ? 2 : 3, {width, 2 * width}, width % 3 == 0 ? 0.3F : 0});
  }
  expect_naive_ranking(GetParam(), model, searches);
}

TEST_P(Features, ABatchOfEightWithFourBeamsAtEveryVocabularySize) {
  for (const int vocabulary : kAwkwardVocabularies) {
    if (slow() && vocabulary > kLargestSlowVocabulary) continue;
    SCOPED_TRACE(testing::Message() << "vocabulary " << vocabulary);
    Searches searches;
    for (int i = 0; i < 8; ++i)
      searches.push_back({random_tokens(1 + i, vocabulary, i), 4, 3 - i % 2, {vocabulary / 2}});
    searches.front().end_tokens.clear();
    expect_naive_ranking(GetParam(), {random_logits(vocabulary, 3), {dtype()}}, searches);
  }
}

TEST_P(Features, RulesEnterABeamsScore) {
  constexpr int kVocabulary = 23;
  const int page_tokens = page_tokens_of(GetParam());
  const int length = page_tokens - 2;
  const int steps = page_tokens + 5;
  const auto rules = std::make_shared<Rules>(
      Rules{.biases = {{4, 1.5F}, {5, -2}}, .bad_words = {{6}, {4, 7}}, .min_length = length + 6, .end_tokens = {4}});
  const SamplingParams penalties{.repetition_penalty = 1.2F,
                                 .presence_penalty = 0.1F,
                                 .frequency_penalty = 0.2F,
                                 .no_repeat_ngram_size = 2,
                                 .prompt_length = length};
  const auto mask = std::make_shared<std::vector<std::uint32_t>>(1, ~0x300U);
  const auto ruled = [&](int /*step*/) { return Pick{.sampling = penalties, .rules = rules}; };
  const auto forcing = [&](int step) {
    Pick pick{.sampling = penalties, .rules = rules, .allowed = mask};
    // The first is banned, and the last is the end token.
    if (step == 0) pick.forced = 6;
    if (step == 3) pick.forced = 11;
    if (step == steps - 1) pick.forced = 4;
    return pick;
  };
  const std::vector<TokenId> prompt = random_tokens(length, kVocabulary, 1);
  const Searches searches = {{prompt, 4, steps, {4}, 0, false, ruled},
                             {prompt, 3, steps, {4}, 0.5F, true, ruled},
                             {prompt, 3, steps, {4}, 0, true, forcing}};
  expect_naive_ranking(GetParam(), {random_logits(kVocabulary, 1), {dtype()}}, searches, kVocabulary - 3);
}

TEST_P(Features, MoreBeamsThanTokens) {
  const SamplingParams once{.no_repeat_ngram_size = 1};
  // The beams of the first fill up. Those of the second run out of tokens.
  const Searches searches = {{{0}, 12, 4}, {{1}, 5, 4, {}, 0, true, [&](int) { return Pick{.sampling = once}; }}};
  const std::vector<Trace> traces = expect_naive_ranking(GetParam(), {random_logits(3, 1), {dtype()}}, searches);
  const auto counts = [](const Trace& trace) {
    std::vector<std::size_t> sizes;
    for (const Choices& choices : trace) sizes.push_back(choices.front().candidates.size());
    return sizes;
  };
  EXPECT_EQ(counts(traces[0]), (std::vector<std::size_t>{3, 9, 24, 24}));
  EXPECT_EQ(counts(traces[1]), (std::vector<std::size_t>{2, 2, 0, 0}));
}

TEST_P(Features, NearlyAllCandidatesAreEndTokens) {
  std::vector<float> logits = random_logits(kMaxEndTokens + 9, 1);
  for (int token = 0; token < kMaxEndTokens; ++token) logits[token] += 20;
  const std::vector<TokenId> ends = page_range(0, kMaxEndTokens);
  const std::vector<Trace> traces = expect_naive_ranking(
      GetParam(), {logits, {dtype()}}, {{{1}, 4, 3, ends}, {{2}, 1, 3, ends}, {{3}, 11, 3, ends, 0.1F}});
  const std::vector<BeamCandidate>& last = traces[0].back().front().candidates;
  EXPECT_EQ(std::ranges::count_if(last, [](const BeamCandidate& beam) { return beam.token >= kMaxEndTokens; }), 4);
}

TEST_P(Features, TiedCandidatesGoToTheLowerBeamAndThenTheLowerId) {
  const BigramModel model(std::vector<float>(2100), {.dtype = dtype(), .varies = false});
  const Searches searches = {{{0}, 2, 2}, {{0}, 2, 2, {}, 1}};
  const std::vector<Trace> traces =
      run_searches(*searcher(GetParam(), model.program(), searches), searches, Seater::kBackend);
  using Moves = std::vector<std::pair<int, TokenId>>;
  const auto moves = [](const Choices& choices) {
    Moves pairs;
    for (const BeamCandidate& beam : choices.front().candidates) pairs.emplace_back(beam.parent, beam.token);
    return pairs;
  };
  EXPECT_EQ(moves(traces[0][0]), (Moves{{0, 0}, {0, 1}, {0, 2}, {0, 3}}));
  EXPECT_EQ(moves(traces[0][1]), (Moves{{0, 0}, {0, 1}, {0, 2}, {0, 3}}));
  EXPECT_EQ(moves(traces[1][1]), (Moves{{0, 0}, {1, 0}, {0, 1}, {1, 1}}));
}

TEST_P(Features, ANanBeamFailsOnlyItsOwnSearch) {
  constexpr TokenId kPoisoned = 9;
  std::vector<float> logits = random_logits(kPoisoned + 1, 1);
  logits[kPoisoned] = -40;
  const BigramModel model(logits, {.dtype = dtype(), .poisoned_token = kPoisoned});
  const auto lure = std::make_shared<Rules>(Rules{.biases = {{kPoisoned, 80}}});
  const Searches searches = {{{1, 2}, 3, 4},
                             {{kPoisoned, 2}, 3, 3},
                             {{1}, 3, 4, {}, 0, false, [&](int) { return Pick{.rules = lure}; }},
                             {{3}, 2, 3}};
  const auto backend = searcher(GetParam(), model.program(), searches);
  const std::vector<Trace> traces = run_searches(*backend, searches, Seater::kBackend);
  EXPECT_FALSE(traces[1][0][0].finite);
  // The best child, which is the poisoned token, stays in beam 0.
  EXPECT_TRUE(traces[2][0][0].finite);
  EXPECT_FALSE(traces[2][1][0].finite);
  for (const int i : {0, 3})
    expect_same_traces(traces[i], run_searches(*backend, {&searches[i], 1}, Seater::kHost).front());
}

}  // namespace
}  // namespace unspool::test
