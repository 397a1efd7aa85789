#include "backend/sampling/row_rules.h"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <vector>

namespace unspool {
namespace {

using Tokens = std::span<const TokenId>;
constexpr float kBanned = -std::numeric_limits<float>::infinity();

/// +infinity would turn a draw's differences into NaN.
float capped(float value) { return std::min(value, std::numeric_limits<float>::max()); }

Tokens after_prompt(Tokens history, const Rules& rules) {
  return history.subspan(std::min<std::size_t>(rules.prompt_length, history.size()));
}

bool ends_with(Tokens history, Tokens tail) {
  return tail.size() <= history.size() && std::ranges::equal(history.last(tail.size()), tail);
}

/// Reading all values before writing any changes a repeated token only once.
std::vector<float> values_at(std::span<const float> row, Tokens tokens) {
  std::vector<float> values(tokens.size());
  std::ranges::transform(tokens, values.begin(), [&](TokenId token) { return row[token]; });
  return values;
}

void penalise_repetition(std::span<float> row, Tokens history, float penalty) {
  const std::vector<float> values = values_at(row, history);
  for (std::size_t i = 0; i < history.size(); ++i) {
    row[history[i]] = capped(values[i] < 0 ? values[i] * penalty : values[i] / penalty);
  }
}

void penalise_counts(std::span<float> row, Tokens generated, const Rules& rules) {
  const std::vector<float> values = values_at(row, generated);
  // With their values put aside, the tokens' own entries serve as counters.
  for (const TokenId token : generated) row[token] = 0;
  for (const TokenId token : generated) ++row[token];
  const std::vector<float> counts = values_at(row, generated);
  for (std::size_t i = 0; i < generated.size(); ++i) {
    row[generated[i]] = capped(values[i] - capped(counts[i] * rules.frequency_penalty + rules.presence_penalty));
  }
}

void ban_repeated_ngrams(std::span<float> row, Tokens history, std::size_t size) {
  for (std::size_t last = size - 1; last < history.size(); ++last) {
    if (ends_with(history, history.first(last).last(size - 1))) row[history[last]] = kBanned;
  }
}

void apply_in_order(std::span<float> row, const Rules& rules, Tokens history) {
  for (const auto& [token, bias] : rules.biases) row[token] = capped(row[token] + bias);
  if (rules.repetition_penalty != 1) penalise_repetition(row, history, rules.repetition_penalty);
  if (rules.presence_penalty != 0 || rules.frequency_penalty != 0) {
    penalise_counts(row, after_prompt(history, rules), rules);
  }
  if (rules.no_repeat_ngram_size > 0) ban_repeated_ngrams(row, history, rules.no_repeat_ngram_size);
  for (const Tokens word : rules.bad_words) {
    if (ends_with(history, word.first(word.size() - 1))) row[word.back()] = kBanned;
  }
  if (std::ssize(history) < rules.min_length) {
    for (const TokenId token : rules.end_tokens) row[token] = kBanned;
  }
}

}  // namespace

void apply_rules(std::span<float> row, const Pick& pick, Tokens history) {
  if (pick.rules) apply_in_order(row, *pick.rules, history);
  if (!pick.allowed) return;
  const std::span<const std::uint32_t> words = *pick.allowed;
  for (std::size_t token = 0; token < row.size(); ++token) {
    if ((words[token / 32] >> token % 32 & 1) == 0) row[token] = kBanned;
  }
}

Sampling sampling_after(const Pick& pick, Tokens history) {
  Sampling sampling = pick.sampling;
  if (!pick.rules || pick.rules->top_p_decay == 1) return sampling;
  const Rules& rules = *pick.rules;
  const Tokens generated = after_prompt(history, rules);
  const auto count = std::find(generated.rbegin(), generated.rend(), rules.top_p_reset) - generated.rbegin();
  const auto decayed = static_cast<float>(sampling.top_p * std::pow(double{rules.top_p_decay}, count));
  sampling.top_p = std::max(decayed, std::min(rules.top_p_min, sampling.top_p));
  return sampling;
}

float min_p_floor(float top, const Sampling& sampling) {
  return sampling.min_p > 0 ? top + sampling.temperature * std::log(sampling.min_p) : kBanned;
}

}  // namespace unspool
