#include "backend/sampling/sampler.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <limits>
#include <numeric>

#include "backend/sampling/beams.h"
#include "backend/sampling/noise.h"
#include "backend/sampling/row_rules.h"

namespace unspool {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();

/// The smallest logit that passes top-k and then top-p.
float threshold(std::span<const float> logits, const SamplingParams& sampling) {
  const bool has_top_k = sampling.top_k > 0 && sampling.top_k < std::ssize(logits);
  if (!has_top_k && sampling.top_p >= 1) return -kInfinity;

  std::vector<float> kept(logits.begin(), logits.end());
  if (has_top_k) {
    const auto last = kept.begin() + (sampling.top_k - 1);
    std::ranges::nth_element(kept, last, std::greater{});
    std::erase_if(kept, [smallest = *last](float logit) { return logit < smallest; });
  }
  std::ranges::sort(kept, std::greater{});
  if (sampling.top_p >= 1) return kept.back();

  std::vector<double> running_mass;
  running_mass.reserve(kept.size());
  double mass = 0;
  for (const double logit : kept) {
    mass += std::exp((logit - kept.front()) / sampling.temperature);
    running_mass.push_back(mass);
  }
  return kept[std::ranges::lower_bound(running_mass, sampling.top_p * mass) - running_mass.begin()];
}

class PlainSampler final : public Sampler {
 public:
  using Sampler::Sampler;

 private:
  double log_sum_exp(Values row) const override {
    const double largest = std::ranges::max(row);
    double sum = 0;
    for (const float value : row) sum += std::exp(value - largest);
    return largest + std::log(sum);
  }

  std::vector<TokenId> likeliest(Values row, int count) const override {
    std::vector<TokenId> tokens(row.size());
    std::iota(tokens.begin(), tokens.end(), 0);
    const auto end = tokens.begin() + std::min<std::ptrdiff_t>(count, std::ssize(tokens));
    std::ranges::partial_sort(tokens, end,
                              [&](TokenId a, TokenId b) { return row[a] != row[b] ? row[a] > row[b] : a < b; });
    tokens.erase(end, tokens.end());
    return tokens;
  }

  TokenId select(Values row, const SamplingParams& sampling) const override {
    auto best = static_cast<TokenId>(std::ranges::max_element(row) - row.begin());
    if (sampling.temperature == 0) return best;

    const float top = row[best];
    const float smallest = std::max(threshold(row, sampling), min_p_floor(top, sampling));
    float best_score = -kInfinity;
    for (TokenId token = 0; token < std::ssize(row); ++token) {
      if (row[token] < smallest) continue;
      const float score = (row[token] - top) / sampling.temperature + gumbel_noise(sampling.key, token);
      if (score > best_score) {
        best = token;
        best_score = score;
      }
    }
    return best;
  }
};

/// Nearly always stops at the first value.
bool has_candidate(std::span<const float> row) {
  return std::ranges::any_of(row, [](float value) { return value > -kInfinity; });
}

float logprob_of(float logit, double normaliser) { return static_cast<float>(logit - normaliser); }

}  // namespace

Sampler::Values Sampler::choosable(Values row) const {
  return choosable_tokens_ > 0 && choosable_tokens_ < std::ssize(row) ? row.first(choosable_tokens_) : row;
}

void Sampler::write_logprobs(Values logits, double normaliser, std::span<float> row) const {
  std::ranges::transform(logits, row.begin(), [=](float logit) { return logprob_of(logit, normaliser); });
}

Choice Sampler::choose(Values logits, const SampleTask& task, std::span<float> spare) const {
  if (task.search != nullptr && task.score == -kInfinity) return {};
  const double normaliser = log_sum_exp(logits);
  if (std::isnan(normaliser) || !has_candidate(choosable(logits))) return {.finite = false};

  const Pick& pick = *task.pick;
  Choice choice;
  if (pick.alternatives > 0) {
    for (const TokenId token : likeliest(choosable(logits), pick.alternatives)) {
      choice.alternatives.push_back({token, logprob_of(logits[token], normaliser)});
    }
  }
  if (task.search != nullptr) {
    choice.candidates = children(logits, normaliser, task, spare.first(logits.size()));
    return choice;
  }
  const std::optional<TokenId> token = pick.forced ? pick.forced : ruled_token(logits, task, spare);
  choice.blocked = !token;
  if (token) {
    choice.token = *token;
    choice.logprob = logprob_of(logits[*token], normaliser);
  }
  return choice;
}

std::optional<TokenId> Sampler::ruled_token(Values logits, const SampleTask& task, std::span<float> spare) const {
  const Pick& pick = *task.pick;
  if (!has_rules(pick)) return select(choosable(logits), pick.sampling);
  const std::span<float> row = spare.first(logits.size());
  std::ranges::copy(logits, row.begin());
  apply_rules(row, pick, task.history);
  if (!has_candidate(choosable(row))) return std::nullopt;
  return select(choosable(row), sampling_after(pick, task.history));
}

std::vector<BeamCandidate> Sampler::children(Values logits, double normaliser, const SampleTask& task,
                                             std::span<float> row) const {
  const auto child = [&](TokenId token, float gain) {
    return BeamCandidate{task.beam, token, task.score + gain, logprob_of(logits[token], normaliser)};
  };
  const Pick& pick = *task.pick;
  if (pick.forced) return {child(*pick.forced, 0)};

  write_logprobs(logits, normaliser, row);
  apply_rules(row, pick, task.history);
  if (!has_candidate(choosable(row))) return {};
  const double ruled_normaliser = task.search->renormalize ? log_sum_exp(row) : 0;
  std::vector<BeamCandidate> best;
  for (const TokenId token : likeliest(choosable(row), children_to_rank(*task.search))) {
    const BeamCandidate candidate = child(token, logprob_of(row[token], ruled_normaliser));
    if (candidate.score > -kInfinity) best.push_back(candidate);
  }
  return best;
}

Choice choose_plainly(std::span<const float> logits, const SampleTask& task, int choosable_tokens) {
  std::vector<float> spare(logits.size());
  return PlainSampler(choosable_tokens).choose(logits, task, spare);
}

Choice choose(std::span<const float> logits, const Pick& pick, int choosable_tokens, std::span<const TokenId> history) {
  return choose_plainly(logits, {&pick, history}, choosable_tokens);
}

}  // namespace unspool
