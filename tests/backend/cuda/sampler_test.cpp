// The back end's sampler against the plain rules, with every kind of row in one launch.

#include <numeric>

#include "backend/cuda/kernels/types.h"
#include "backend/cuda/sampler.h"
#include "backend/sampling/noise.h"
#include "gpu/sampling/rows.h"

namespace unspool::cuda {
namespace {

using test::Row;

struct Case {
  Row logits;
  Pick pick;
  std::vector<TokenId> history;
  /// Of a beam.
  float score = 0;
};

std::shared_ptr<const Rules> shared(Rules rules) { return std::make_shared<const Rules>(std::move(rules)); }

class SelectTest : public test::SamplerTest {
 protected:
  void add_picks(const Row& logits, const std::vector<Pick>& picks, const std::vector<TokenId>& history = {}) {
    for (Pick pick : picks) {
      pick.sampling.key = draw_key(3, 0, draws_++);
      pick.slot = slots_++;
      cases_.push_back({logits, pick, history});
    }
  }

  void add_search(BeamStep search, int width, const std::vector<Case>& beams) {
    search.first_span = static_cast<int>(cases_.size());
    for (int beam = 0; beam < width; ++beam) search.slots.insert(search.slots.begin(), slots_++);
    searches_.push_back(search);
    cases_.insert(cases_.end(), beams.begin(), beams.end());
  }

  std::vector<Case> random_beams(int count, int vocabulary, const Pick& pick = {}) {
    std::vector<Case> beams(count);
    for (Case& beam : beams) {
      beam = {normal_row(vocabulary, 2), pick, {}, normal_row(1, 1)[0] - 5};
      beam.history = history_for(beam.logits, 21);
    }
    return beams;
  }

  static TokenId likeliest(const Row& logits) { return choose(logits, {}, 0).token; }

  /// Runs and forgets all that was added. Each row must also get the same bits as it does alone.
  void expect_plain_choices(int choosable) {
    const std::vector<Choice> choices = select(choosable, true);
    std::vector<SampleTask> tasks;
    for (const Case& each : cases_) tasks.push_back({&each.pick, each.history});
    for (const BeamStep& search : searches_) {
      for (int beam = 0; beam < search.spans(); ++beam) {
        const Case& each = cases_[search.first_span + beam];
        tasks[search.first_span + beam] = {&each.pick, each.history, &search, beam, search.is_first ? 0 : each.score};
      }
    }
    std::vector<BeamCandidate> children;
    for (std::size_t i = 0; i < cases_.size(); ++i) {
      SCOPED_TRACE(testing::Message() << "vocabulary " << cases_[i].logits.size() << ", row " << i);
      const Choice expected = choose_plainly(cases_[i].logits, tasks[i], choosable);
      expect_choice(choices[i], expected);
      if (cases_[i].pick.slot) {
        EXPECT_EQ(tokens_[*cases_[i].pick.slot], expected.token);
      }
      children.insert(children.end(), expected.candidates.begin(), expected.candidates.end());
      const BeamStep* search = tasks[i].search;
      if (search == nullptr || tasks[i].beam + 1 < search->spans()) continue;
      const std::vector<BeamCandidate>& ranked = choices[search->first_span].candidates;
      expect_beams(ranked, rank_candidates(std::exchange(children, {}), *search));
      expect_seated(ranked, *search, tokens_.data(), parents_.data(), scores_.data());
    }
    EXPECT_TRUE(select(choosable, false) == choices);
    cases_.clear();
    searches_.clear();
    slots_ = 0;
  }

 private:
  static void expect_choice(const Choice& actual, const Choice& expected) {
    ASSERT_EQ(std::tuple(actual.finite, actual.blocked, actual.token, actual.alternatives.size()),
              std::tuple(expected.finite, expected.blocked, expected.token, expected.alternatives.size()));
    expect_close(actual.logprob, expected.logprob);
    for (std::size_t rank = 0; rank < expected.alternatives.size(); ++rank) {
      EXPECT_EQ(actual.alternatives[rank].id, expected.alternatives[rank].id);
      expect_close(actual.alternatives[rank].logprob, expected.alternatives[rank].logprob);
    }
  }

  /// In one launch, or in one for each pick and search.
  std::vector<Choice> select(int choosable, bool together) {
    const auto count = static_cast<int>(cases_.size());
    const auto vocabulary = static_cast<int>(cases_[0].logits.size());
    Row logits;
    std::vector<int> cache(kPageTokens);
    std::vector<int> pages{0};
    std::vector<int> page_lists;
    for (const Case& each : cases_) {
      logits.insert(logits.end(), each.logits.begin(), each.logits.end());
      logits.resize(logits.size() + padded(vocabulary) - vocabulary, NAN);
      page_lists.push_back(static_cast<int>(pages.size()));
      for (std::size_t i = 0; reads_history(each.pick) && i < each.history.size(); ++i) {
        if (i % kPageTokens == 0) {
          cache.resize(cache.size() + 2 * kPageTokens);
          pages.push_back(static_cast<int>(cache.size()) / kPageTokens - 1);
        }
        cache[pages.back() * kPageTokens + i % kPageTokens] = each.history[i];
      }
    }
    logits.resize(logits.size() + padded(vocabulary), NAN);
    std::vector<float> scores(slots_, NAN);
    std::vector<const BeamStep*> search_at(count);
    for (const BeamStep& search : searches_) {
      search_at[search.first_span] = &search;
      for (int beam = 0; !search.is_first && beam < search.width(); ++beam) {
        scores[search.slots[beam]] = cases_[search.first_span + beam].score;
      }
    }

    Sampler sampler;
    gpu::Carver measure;
    sampler.carve(measure, count + 1, vocabulary, choosable);
    gpu::Carver carver(zeros(measure.bytes()));
    sampler.carve(carver, count + 1, vocabulary, choosable);
    sampler.allocate_results(count + 2);
    const std::vector<int> unset(slots_, -7);
    Sampler::Operands operands{
        upload(logits), nullptr, upload(pages), upload(cache), {upload(unset), upload(unset), upload(scores)}};
    queue.overlap = together && queue.limits.code_capability >= 90;
    for (int row = 0; row < count;) {
      SamplerInput input(choosable);
      const int first_row = row;
      do {
        const BeamStep* search = search_at[row];
        for (const int end = row + (search != nullptr ? search->spans() : 1); row < end; ++row) {
          input.add_pick(cases_[row].pick, {row + 2, page_lists[row], static_cast<int>(cases_[row].history.size())});
        }
        if (search != nullptr) input.add_search(*search);
      } while (together && row < count);
      input.fill_buckets(row - first_row + 1);
      std::vector<char> bytes(input.shape().bytes());
      EXPECT_LE(bytes.size(), SamplerShape::largest(input.shape().picks, vocabulary).bytes());
      input.write(bytes.data());
      operands.input = upload(bytes);
      sampler.enqueue(queue, input.shape(), operands);
      operands.logits += std::ptrdiff_t{row - first_row} * padded(vocabulary);
    }
    tokens_ = download(operands.slots.tokens, slots_);
    parents_ = download(operands.slots.parents, slots_);
    scores_ = download(operands.slots.scores, slots_);
    std::vector<Choice> choices(count);
    for (int row = 0; row < count; ++row) {
      const int width = search_at[row] != nullptr ? search_at[row]->width() : 0;
      choices[row] = sampler.choice(row + 2, cases_[row].pick.alternatives, width);
    }
    return choices;
  }

  std::vector<Case> cases_;
  std::vector<BeamStep> searches_;
  int slots_ = 0;
  int draws_ = 0;
  std::vector<int> tokens_;
  std::vector<int> parents_;
  std::vector<float> scores_;
};

std::vector<Pick> every_filter() {
  return {{.alternatives = 3},
          {.forced = 0},
          {.sampling = {.temperature = 1}},
          {.sampling = {.temperature = 50, .top_k = 5}},
          {.sampling = {.temperature = 1, .top_k = 1 << 30}},
          {.sampling = {.temperature = 1.5F, .top_p = 0.3F}},
          {.sampling = {.temperature = 2, .top_k = 40, .top_p = 0.6F}, .alternatives = kMaxAlternatives},
          {.sampling = {.temperature = 3, .min_p = 0.3F}},
          {.sampling = {.temperature = 1, .top_p = 0}},
          {.sampling = {.temperature = 1e-30F, .top_p = 0.5F}}};
}

TEST_F(SelectTest, MixesPicksAndSearchesAtEveryVocabularySize) {
  for (const int vocabulary : vocabularies()) {
    add_picks(normal_row(vocabulary, 3), every_filter());
    add_search({.end_tokens = {0}}, 4, random_beams(4, vocabulary));
    add_search({.is_first = true}, 4, random_beams(1, vocabulary, {.alternatives = 2}));
    expect_plain_choices(vocabulary);
  }
}

TEST_F(SelectTest, NeverChoosesBeyondTheTokenizer) {
  Row logits = normal_row(4200, 1);
  std::fill(logits.begin() + 7, logits.end(), 9.0F);
  add_picks(logits, every_filter());
  add_search({.is_first = true, .renormalize = true}, 5, {{logits, {.allowed = random_mask(4200)}}});
  std::fill_n(logits.begin(), 7, -INFINITY);
  add_picks(logits, {{}});
  add_search({.is_first = true}, 2, {{logits}});
  expect_plain_choices(7);
}

TEST_F(SelectTest, KeepsTiesAndFailsOnlyTheRowsThatAreNotFinite) {
  constexpr int kVocabulary = 4200;
  const auto with = [&](float rest, float one) {
    Row logits(kVocabulary, rest);
    logits[4177] = one;
    return logits;
  };
  Row ties = normal_row(kVocabulary, 1);
  for (float& logit : ties) logit = std::round(logit);
  for (const Row& logits : {ties, with(-0.0F, 0), with(-INFINITY, -5), with(-80, 0), with(-3e38F, 3e38F), with(0, NAN),
                            with(0, INFINITY), with(-INFINITY, -INFINITY)}) {
    add_picks(logits, every_filter());
    add_search({}, 3, {{logits, {}, {}, -1}, {logits, {.alternatives = 1}, {}, -INFINITY}, {ties, {}, {}, -1}});
  }
  expect_plain_choices(kVocabulary);
}

TEST_F(SelectTest, AppliesEachRuleToPicksAndBeams) {
  constexpr int kVocabulary = 4500;
  for (const int length : {0, 2, 37, 2500}) {
    const Row logits = normal_row(kVocabulary, 3);
    const TokenId best = likeliest(logits);
    const std::vector<TokenId> history = history_for(logits, length);
    const TokenId last = length > 0 ? history.back() : 1;
    const Pick each_rule[] = {
        {.rules = shared({.biases = {{best, -4}, {4400, 11}, {0, 9.5F}}})},
        {.sampling = {.repetition_penalty = 1.7F, .prompt_length = length / 2}},
        {.sampling = {.presence_penalty = 0.8F, .frequency_penalty = 0.03F, .prompt_length = length / 2}},
        {.sampling = {.no_repeat_ngram_size = 1}},
        {.sampling = {.no_repeat_ngram_size = 3}},
        {.rules = shared({.bad_words = {{0}, {last, best}}})},
        {.rules = shared(
             {.bad_words = {{best, last + 1, best}, {last + 1, best}}, .min_length = length, .end_tokens = {best}})},
        {.rules = shared({.min_length = length + 1, .end_tokens = {3, best}})},
        {.sampling = {.top_p_decay = 0.7F, .top_p_min = 0.05F, .top_p_reset = best, .prompt_length = 1}},
        {.sampling = {.top_p_decay = 0.9F, .prompt_length = length / 2}},
        {.sampling = {.repetition_penalty = 0.6F, .presence_penalty = -1, .no_repeat_ngram_size = 2},
         .rules = shared({.biases = {{best, 2}}})}};
    for (Pick pick : each_rule) {
      if (below(3) == 0) pick.allowed = random_mask(kVocabulary);
      Pick drawn = pick;
      drawn.sampling.temperature = 2;
      drawn.sampling.top_p = below(2) == 0 ? 1 : 0.7F;
      add_picks(logits, {pick, drawn}, history);
      add_search({.is_first = true, .renormalize = below(2) == 0}, 3, {{logits, pick, history}});
    }
  }
  expect_plain_choices(kVocabulary);
}

TEST_F(SelectTest, ReportsARowThatTheRulesLeaveEmptyUnlessItsTokenIsForced) {
  const auto rules = shared({.bad_words = {{0}, {1}, {2}}});
  const Row logits{3, 1, 2};
  add_picks(logits, {{.alternatives = 2, .rules = rules},
                     {.sampling = {.temperature = 1, .top_p = 0.5F}, .rules = rules},
                     {.forced = 1, .rules = rules},
                     {.rules = shared({.bad_words = {{0}}})}});
  add_search({.renormalize = true}, 2, {{logits, {.rules = rules}}, {logits, {.forced = 2, .rules = rules}, {}, -2}});
  expect_plain_choices(3);
}

TEST_F(SelectTest, RanksWideSearchesAmongManyEndTokens) {
  for (const int width : {1, 11, kMaxBeams}) {
    for (const int vocabulary : {5, 70, test::kOnHarness ? 300 : 50257}) {
      BeamStep search{.diversity_rate = width == 11 ? 0.4F : 0};
      search.end_tokens.resize(std::min(vocabulary - 1, kMaxEndTokens));
      std::iota(search.end_tokens.begin(), search.end_tokens.end(), 1);
      std::vector<Case> beams = random_beams(width, vocabulary);
      for (Case& beam : beams) {
        for (const TokenId token : search.end_tokens) beam.logits[token] += 5;
      }
      add_search(search, width, beams);
      search.is_first = true;
      add_search(search, width, {beams[0]});
      expect_plain_choices(vocabulary);
    }
  }
}

TEST_F(SelectTest, FindsTheBestOfRowsThatAreSortedOrCrowded) {
  constexpr int kVocabulary = 9000;
  Row rising(kVocabulary);
  Row crowded(kVocabulary);
  for (int token = 0; token < kVocabulary; ++token) {
    rising[token] = 1e-3F * token;
    crowded[token] = 1e-4F * token - 0.9F * (token / 4 % 256);
  }
  for (const Row& logits : {rising, crowded}) {
    add_picks(logits, {{.alternatives = kMaxAlternatives}});
    for (const int width : {12, kMaxBeams}) add_search({.is_first = true}, width, {{logits}});
  }
  expect_plain_choices(kVocabulary);
}

TEST(SamplerInputTest, SendsSharedRulesAndMasksOnce) {
  const Pick pick{.rules = shared({.biases = std::vector<TokenBias>(kMaxBiases)}),
                  .allowed = std::make_shared<const std::vector<std::uint32_t>>(4000)};
  SamplerInput input(128000);
  input.add_pick(pick, {});
  const int words = input.shape().words;
  input.add_pick({}, {});
  input.add_pick(pick, {});
  EXPECT_GT(words, 6000);
  EXPECT_EQ(input.shape().words, words);
}

}  // namespace
}  // namespace unspool::cuda
