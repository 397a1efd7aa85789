#include "backend/selection.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <limits>
#include <numeric>
#include <vector>

#include "backend/noise.h"

namespace unspool {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();

double log_sum_exp(std::span<const float> logits) {
  const double largest = std::ranges::max(logits);
  double sum = 0;
  for (const float logit : logits) sum += std::exp(logit - largest);
  return largest + std::log(sum);
}

/// The smallest logit that passes top-k and then top-p.
float threshold(std::span<const float> logits, const Sampling& sampling) {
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

TokenId select(std::span<const float> logits, const Sampling& sampling) {
  const auto likeliest = static_cast<TokenId>(std::ranges::max_element(logits) - logits.begin());
  if (sampling.temperature == 0) return likeliest;

  const float smallest = threshold(logits, sampling);
  TokenId best = likeliest;
  float best_score = -kInfinity;
  for (TokenId token = 0; token < std::ssize(logits); ++token) {
    if (logits[token] < smallest) continue;
    const float score = (logits[token] - logits[likeliest]) / sampling.temperature + gumbel_noise(sampling.key, token);
    if (score > best_score) {
      best = token;
      best_score = score;
    }
  }
  return best;
}

std::vector<TokenId> likeliest_tokens(std::span<const float> logits, int count) {
  if (count == 0) return {};
  std::vector<TokenId> tokens(logits.size());
  std::iota(tokens.begin(), tokens.end(), 0);
  const auto end = tokens.begin() + std::min<std::ptrdiff_t>(count, std::ssize(tokens));
  std::ranges::partial_sort(
      tokens, end, [&](TokenId a, TokenId b) { return logits[a] != logits[b] ? logits[a] > logits[b] : a < b; });
  tokens.erase(end, tokens.end());
  return tokens;
}

}  // namespace

Choice choose(std::span<const float> logits, const Pick& pick, int choosable_tokens) {
  const bool limited = choosable_tokens > 0 && choosable_tokens < std::ssize(logits);
  const auto choosable = limited ? logits.first(choosable_tokens) : logits;

  Choice choice;
  choice.finite = std::ranges::all_of(logits, [](float logit) { return logit < kInfinity; }) &&
                  std::ranges::max(choosable) > -kInfinity;
  if (!choice.finite) return choice;

  const double normaliser = log_sum_exp(logits);
  const auto logprob = [&](TokenId token) { return static_cast<float>(logits[token] - normaliser); };
  choice.token = pick.forced ? *pick.forced : select(choosable, pick.sampling);
  choice.logprob = logprob(choice.token);
  for (const TokenId token : likeliest_tokens(choosable, pick.alternatives)) {
    choice.alternatives.push_back({token, logprob(token)});
  }
  return choice;
}

}  // namespace unspool
