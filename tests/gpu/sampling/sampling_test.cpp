// The public sampler and beam step.

#include <numeric>

#include "backend/sampling/noise.h"
#include "base/dtype.h"
#include "gpu/sampling/rows.h"
#include "unspool/gpu/beam.h"
#include "unspool/gpu/sample.h"

namespace unspool::gpu {
namespace {

using test::kOnHarness;
using test::Row;

/// One row's rules, for both sides.
struct RowRules {
  Penalties penalties;
  std::vector<TokenId> history;
  std::shared_ptr<const std::vector<std::uint32_t>> allowed;

  Pick pick(const SampleSettings& settings = {}) const {
    return {.sampling = {.temperature = settings.temperature,
                         .top_k = settings.top_k,
                         .top_p = settings.top_p,
                         .min_p = settings.min_p,
                         .key = draw_key(settings.seed, 0, settings.offset),
                         .repetition_penalty = penalties.repetition_penalty,
                         .presence_penalty = penalties.presence_penalty,
                         .frequency_penalty = penalties.frequency_penalty,
                         .no_repeat_ngram_size = penalties.no_repeat_ngram_size,
                         .prompt_length = penalties.prompt_length},
            .allowed = allowed};
  }
};

class SamplingTest : public test::SamplerTest {
 protected:
  /// Rounds the rows to the type, and puts NaNs between them.
  Logits upload_rows(std::vector<Row>& rows, LogitType type = LogitType::kF32, int gap = 0) {
    const LogitShape shape{std::ssize(rows), std::ssize(rows[0]), std::ssize(rows[0]) + gap};
    Row wide;
    std::vector<std::uint16_t> narrow;
    for (Row& row : rows) {
      for (float& value : row) {
        if (type == LogitType::kF16) value = f16_to_float(narrow.emplace_back(float_to_f16(value)));
        if (type == LogitType::kBF16) value = bf16_to_float(narrow.emplace_back(float_to_bf16(value)));
      }
      wide.insert(wide.end(), row.begin(), row.end());
      if (&row == &rows.back()) break;
      wide.resize(wide.size() + gap, NAN);
      narrow.resize(narrow.size() + gap, 0x7fff);
    }
    if (type == LogitType::kF32) return {upload(wide), shape};
    if (type == LogitType::kF16) return {reinterpret_cast<const F16*>(upload(narrow)), shape};
    return {reinterpret_cast<const BF16*>(upload(narrow)), shape};
  }

  std::vector<RowRules> random_rules(const std::vector<Row>& rows) {
    std::vector<RowRules> rules;
    for (const Row& row : rows) {
      const int length = below(kLongestHistory + 1);
      const Penalties penalties{length, length / 3, 1 + 0.4F * below(2), 0.5F * below(2), 0.1F * below(2), below(4)};
      rules.push_back({penalties, history_for(row, length), random_mask(static_cast<int>(row.size()))});
    }
    return rules;
  }

  LogitRules upload_rules(const std::vector<RowRules>& rules) {
    if (rules.empty()) return {};
    std::vector<Penalties> penalties;
    std::vector<TokenId> history;
    std::vector<std::uint32_t> allowed;
    for (const RowRules& each : rules) {
      penalties.push_back(each.penalties);
      history.insert(history.end(), each.history.begin(), each.history.end());
      history.resize(penalties.size() * kLongestHistory);
      allowed.insert(allowed.end(), each.allowed->begin(), each.allowed->end());
    }
    return {upload(penalties), upload(history), kLongestHistory, upload(allowed), std::ssize(*rules[0].allowed)};
  }

  /// Gives the call scratch that holds no zeros, between two bands that it must not touch.
  template <class Function>
  void call_in_bands(Function call) {
    constexpr std::size_t kBand = 4096;
    const std::size_t bytes = scratch_bytes(call);
    char* memory = upload(std::vector<char>(bytes + 2 * kBand, 0x5a));
    call(On(queue.stream, memory + kBand, bytes));
    for (const char* band : {memory, memory + kBand + bytes})
      EXPECT_EQ(download(band, kBand), std::vector<char>(kBand, 0x5a));
  }

  void expect_plain_tokens(std::vector<Row> rows, const std::vector<SampleSettings>& settings,
                           const std::vector<RowRules>& rules = {}, LogitType type = LogitType::kF32, int gap = 0) {
    const Logits logits = upload_rows(rows, type, gap);
    const SampleSettings* on_device = settings.empty() ? nullptr : upload(settings);
    const LogitRules logit_rules = upload_rules(rules);
    const Sampled sampled{upload(std::vector<int>(rows.size(), -9)), upload(Row(rows.size(), NAN))};
    call_in_bands([&](On on) { sample(logits, on_device, sampled, logit_rules, on); });
    const std::vector<int> tokens = download(sampled.tokens, rows.size());
    const Row logprobs = download(sampled.logprobs, rows.size());
    for (std::size_t i = 0; i < rows.size(); ++i) {
      const RowRules own = rules.empty() ? RowRules{} : rules[i];
      const Choice expected =
          choose(rows[i], own.pick(settings.empty() ? SampleSettings{0} : settings[i]), 0, own.history);
      EXPECT_EQ(tokens[i], !expected.finite   ? kNotFinite
                           : expected.blocked ? kNoTokenLeft
                                              : expected.token)
          << "vocabulary " << rows[i].size() << ", row " << i;
      expect_close(logprobs[i], expected.logprob);
    }
  }

  /// Takes one step from these scores, and returns the next.
  Row expect_plain_step(std::vector<Row> rows, const Row& scores, const BeamOptions& options,
                        const std::vector<RowRules>& rules = {}, LogitType type = LogitType::kF32) {
    BeamStep search{.is_first = options.is_first,
                    .slots = std::vector<int>(options.width),
                    .end_tokens = options.end_tokens,
                    .diversity_rate = options.diversity_rate,
                    .renormalize = options.renormalize};
    const std::size_t beams = scores.size();
    const Logits logits = upload_rows(rows, type);
    const LogitRules logit_rules = upload_rules(rules);
    const std::vector<int> unset(beams, -9);
    float* in_place = upload(scores);
    const BeamArrays arrays{
        in_place, upload(std::vector<BeamCandidate>(2 * beams)), upload(unset), upload(unset), in_place, upload(unset)};
    call_in_bands([&](On on) { beam_step(logits, arrays, options, logit_rules, on); });
    const std::vector<BeamCandidate> candidates = download(arrays.candidates, 2 * beams);
    const std::vector<int> tokens = download(arrays.next_tokens, beams);
    const std::vector<int> parents = download(arrays.next_parents, beams);
    const std::vector<int> states = download(arrays.row_states, rows.size());
    Row next_scores = download(in_place, beams);

    for (int first = 0, row = 0; first < std::ssize(scores); first += options.width) {
      SCOPED_TRACE(testing::Message() << "vocabulary " << rows[0].size() << ", from beam " << first);
      std::vector<unspool::BeamCandidate> children;
      for (int beam = 0; beam < search.spans(); ++beam, ++row) {
        const RowRules own = rules.empty() ? RowRules{} : rules[row];
        const Pick pick = own.pick();
        const float score = options.is_first ? 0 : scores[row];
        const Choice choice = choose_plainly(rows[row], {&pick, own.history, &search, beam, score}, 0);
        EXPECT_EQ(states[row], score == -INFINITY ? kNoBeam : choice.finite ? 0 : kNotFinite);
        children.insert(children.end(), choice.candidates.begin(), choice.candidates.end());
      }
      std::vector<unspool::BeamCandidate> ranked;
      for (const BeamCandidate& each : std::span(candidates).subspan(2 * first, 2 * options.width)) {
        if (each.token != -1) ranked.push_back({each.parent, each.token, each.score, each.logprob});
      }
      expect_beams(ranked, rank_candidates(children, search));
      std::iota(search.slots.begin(), search.slots.end(), first);
      expect_seated(ranked, search, tokens.data(), parents.data(), next_scores.data());
    }
    return next_scores;
  }

  std::vector<Row> normal_rows(int count, int vocabulary, float deviation) {
    std::vector<Row> rows(count);
    for (Row& row : rows) row = normal_row(vocabulary, deviation);
    return rows;
  }

  /// Each filter and each combination, in turn.
  std::vector<SampleSettings> mixed_settings(int count, int top_k) {
    std::vector<SampleSettings> settings(count);
    for (int i = 0; i < count; ++i) {
      settings[i] = {i % 9 == 8 ? 0 : 0.6F + 0.3F * (i % 5),
                     (i & 1) * top_k,
                     (i & 2) != 0 ? 0.71F : 1,
                     (i & 4) != 0 ? 0.05F : 0,
                     random(),
                     random()};
    }
    return settings;
  }

  static constexpr int kLongestHistory = 40;
};

TEST_F(SamplingTest, DrawsThePlainTokenAtEveryVocabularySize) {
  for (const int vocabulary : vocabularies()) {
    const int count = kOnHarness || vocabulary > 100000 ? 9 : 36;
    expect_plain_tokens(normal_rows(count, vocabulary, 3), mixed_settings(count, 30));
    if (!kOnHarness) expect_plain_tokens(normal_rows(count, vocabulary, 0.1F), mixed_settings(count, 2000));
  }
}

TEST_F(SamplingTest, TakesEachTypeAtAnyStrideWithRules) {
  for (const LogitType type : {LogitType::kF32, LogitType::kF16, LogitType::kBF16}) {
    for (const int gap : {0, 3}) {
      const std::vector<Row> rows = normal_rows(kOnHarness ? 9 : 72, 4200, 3);
      expect_plain_tokens(rows, mixed_settings(static_cast<int>(rows.size()), 12), random_rules(rows), type, gap);
    }
    expect_plain_tokens(normal_rows(2, 4200, 3), {}, {}, type);
  }
}

// One far token stretches the bins, so that the others share a few, and most draws need an exact threshold.
TEST_F(SamplingTest, FindsExactThresholdsInsideACrowdedBin) {
  for (const int vocabulary : {300, 4096, 9000}) {
    std::vector<Row> rows = normal_rows(kOnHarness ? 8 : 256, vocabulary, 0.001F);
    for (std::size_t i = 0; i < rows.size(); ++i) rows[i][i] = i % 3 == 0 ? 2 : -15;
    const std::vector<SampleSettings> settings = mixed_settings(static_cast<int>(rows.size()), vocabulary / 3);
    expect_plain_tokens(rows, settings);
    expect_plain_tokens(rows, settings, random_rules(rows), LogitType::kBF16);
  }
}

TEST_F(SamplingTest, NeverDrawsATokenOfNoWeight) {
  std::vector<Row> rows(8, Row(5000, -INFINITY));
  for (std::size_t i = 0; i < rows.size(); ++i) {
    if (i >= 4) std::fill_n(rows[i].begin(), 2500, -100.0F);
    rows[i][4500 - i] = 1;
  }
  std::vector<SampleSettings> settings = mixed_settings(8, 1 << 30);
  settings[2].top_p = settings[6].top_p = std::nextafter(1.0F, 0.0F);
  expect_plain_tokens(rows, settings);
}

TEST_F(SamplingTest, FailsOnlyTheRowsThatHaveNoToken) {
  std::vector<Row> rows = normal_rows(9, 769, 1);
  rows[1][700] = NAN;
  rows[3][0] = INFINITY;
  rows[8][0] = 50;
  std::vector<RowRules> rules = random_rules(rows);
  rows[5].assign(769, -INFINITY);
  rules[6].allowed = std::make_shared<const std::vector<std::uint32_t>>(25);
  rules[8] = {{.history_length = 1, .no_repeat_ngram_size = 1},
              {0},
              std::make_shared<const std::vector<std::uint32_t>>(25, ~0U)};
  expect_plain_tokens(rows, mixed_settings(9, 5), rules);
}

TEST_F(SamplingTest, TreatsSettingsOutOfRangeAsTheNearestInRange) {
  std::vector<Row> rows(5, Row{0, 2, 1.9F, -1});
  const std::vector<SampleSettings> settings{{NAN}, {-1}, {INFINITY, 1}, {1, -3, -1}, {1, 0, NAN, 7}};
  const std::vector<Penalties> penalties{{-4}, {1 << 30, 0, -1, NAN, INFINITY, -2}, {2, 0, 9}, {}, {}};
  int* tokens = upload(std::vector<int>(5));
  sample(upload_rows(rows), upload(settings), {tokens},
         {upload(penalties), upload(std::vector{1, 1, 1, 1, -1, 4, 1, 1, 1, 1}), 2}, queue.stream);
  EXPECT_EQ(download(tokens, 5), std::vector(5, 1));
}

/// By the definitions, on tokens in falling order without ties.
std::vector<double> exact_distribution(const Row& falling, const SampleSettings& settings) {
  std::vector<double> weights;
  for (const float logit : falling) weights.push_back(std::exp((logit - falling[0]) / settings.temperature));
  if (settings.top_k > 0) weights.resize(settings.top_k);
  const double goal = settings.top_p * std::reduce(weights.begin(), weights.end());
  double total = 0;
  std::size_t kept = 0;
  while (kept < weights.size() && total < goal && weights[kept] >= settings.min_p) total += weights[kept++];
  weights.resize(kept);
  for (double& weight : weights) weight /= total;
  return weights;
}

TEST_F(SamplingTest, PassesChiSquareForEachCombinationOfFilters) {
  constexpr int kDraws = kOnHarness ? 120 : 60000;
  constexpr int kVocabulary = kOnHarness ? 6 : 40;
  Row falling(kVocabulary);
  for (int token = 0; token < kVocabulary; ++token) falling[token] = -1.5F * token / kVocabulary;
  std::vector<Row> rows(kDraws, falling);
  const Logits logits = upload_rows(rows);
  int* tokens = upload(std::vector<int>(kDraws));
  for (int filters = 0; filters < 8; ++filters) {
    std::vector<SampleSettings> settings(kDraws, {0.8F, (filters & 1) * kVocabulary * 2 / 3,
                                                  (filters & 2) != 0 ? 0.8F : 1, (filters & 4) != 0 ? 0.35F : 0});
    for (int i = 0; i < kDraws; ++i) (filters % 3 == 0 ? settings[i].seed : settings[i].offset) = i;
    sample(logits, upload(settings), {tokens}, {}, queue.stream);
    const std::vector<double> expected = exact_distribution(falling, settings[0]);
    std::vector<int> counts(expected.size());
    for (const int token : download(tokens, kDraws)) {
      ASSERT_LT(static_cast<std::size_t>(token), counts.size()) << "filters " << filters;
      ++counts[token];
    }
    double chi_square = 0;
    for (std::size_t i = 0; i < counts.size(); ++i) {
      chi_square += std::pow(counts[i] - kDraws * expected[i], 2) / (kDraws * expected[i]);
    }
    // Wilson and Hilferty's approximation of the quantile at 0.9999.
    const double freedom = static_cast<double>(counts.size()) - 1;
    const double variance = 2 / (9 * freedom);
    EXPECT_LT(chi_square, freedom * std::pow(1 - variance + 3.72 * std::sqrt(variance), 3)) << "filters " << filters;
  }
}

TEST_F(SamplingTest, StepsEightSearchesOfFourBeamsAtEveryVocabularySize) {
  for (const int vocabulary : vocabularies()) {
    if (vocabulary > 200000) continue;
    const BeamOptions first{.width = 4, .is_first = true, .end_tokens = {vocabulary / 2}};
    const Row scores = expect_plain_step(normal_rows(8, vocabulary, 2), Row(32, NAN), first);
    expect_plain_step(normal_rows(32, vocabulary, 2), scores, {.width = 4, .end_tokens = first.end_tokens});
  }
}

TEST_F(SamplingTest, StepsBeamsWithRulesAndABrokenRow) {
  for (const bool renormalize : {false, true}) {
    std::vector<Row> rows = normal_rows(10, 4200, 3);
    rows[7][4100] = NAN;
    expect_plain_step(rows, normal_row(10, 1), {5, false, {choose(rows[0], {}, 0).token}, 0.25F, renormalize},
                      random_rules(rows), renormalize ? LogitType::kF16 : LogitType::kBF16);
  }
}

TEST_F(SamplingTest, StepsMoreBeamsThanTokensWhereNearlyAllEnd) {
  const Row scores = expect_plain_step(normal_rows(2, 3, 1), Row(16), {8, true, {0, 2}});
  EXPECT_EQ(std::ranges::count(scores, -INFINITY), 14);
  expect_plain_step(normal_rows(16, 3, 1), scores, {8, false, {0, 1, 2}});
}

TEST_F(SamplingTest, RefusesWrongArgumentsByName) {
  const auto refused = [](auto call) -> std::string {
    try {
      call();
    } catch (const InputError& error) {
      return error.param();
    }
    return "nothing";
  };
  const float* values = upload(Row(400));
  int* tokens = upload(std::vector<int>(4));
  const auto sampling = [&](const LogitShape& shape, int* out, const LogitRules& rules = {}) {
    return refused([&] { sample({values, shape}, nullptr, {out}, rules); });
  };
  EXPECT_EQ(sampling({0, 100}, nullptr), "nothing");
  EXPECT_EQ(sampling({65536, 100}, tokens), "rows");
  EXPECT_EQ(sampling({4, 0}, tokens), "vocabulary");
  EXPECT_EQ(sampling({4, 100, 99}, tokens), "row_stride");
  EXPECT_EQ(sampling({4, 100}, nullptr), "tokens");
  EXPECT_EQ(sampling({4, 100}, tokens, {upload(std::vector<Penalties>(4)), nullptr, 8}), "history");
  EXPECT_EQ(sampling({4, 100}, tokens, {.allowed = upload(std::vector<std::uint32_t>(16)), .allowed_stride = 3}),
            "allowed_stride");
  const auto stepping = [&](const BeamOptions& options) {
    return refused([&] { beam_step({values, {4, 100}}, {}, options); });
  };
  EXPECT_EQ(stepping({65}), "width");
  EXPECT_EQ(stepping({3}), "rows");
  EXPECT_EQ(stepping({2, false, {100}}), "end_tokens");
  EXPECT_EQ(stepping({2, false, std::vector(65, 0)}), "end_tokens");
  EXPECT_EQ(stepping({2, false, {}, -1}), "diversity_rate");
  EXPECT_EQ(stepping({2}), "scores");
}

}  // namespace
}  // namespace unspool::gpu
