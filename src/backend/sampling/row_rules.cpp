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

Tokens after_prompt(Tokens history, const SamplingParams& params) {
  return history.subspan(std::min<std::size_t>(params.prompt_length, history.size()));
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

void penalise_counts(std::span<float> row, Tokens generated, const SamplingParams& params) {
  const std::vector<float> values = values_at(row, generated);
  // With their values put aside, the tokens' own entries serve as counters.
  for (const TokenId token : generated) row[token] = 0;
  for (const TokenId token : generated) ++row[token];
  const std::vector<float> counts = values_at(row, generated);
  for (std::size_t i = 0; i < generated.size(); ++i) {
    row[generated[i]] = capped(values[i] - capped(counts[i] * params.frequency_penalty + params.presence_penalty));
  }
}

void ban_repeated_ngrams(std::span<float> row, Tokens history, std::size_t size) {
  for (std::size_t last = size - 1; last < history.size(); ++last) {
    if (ends_with(history, history.first(last).last(size - 1))) row[history[last]] = kBanned;
  }
}

void add_biases(std::span<float> row, const Rules& rules) {
  for (const auto& [token, bias] : rules.biases) row[token] = capped(row[token] + bias);
}

void penalise(std::span<float> row, const SamplingParams& params, Tokens history) {
  if (params.repetition_penalty != 1) penalise_repetition(row, history, params.repetition_penalty);
  if (params.presence_penalty != 0 || params.frequency_penalty != 0) {
    penalise_counts(row, after_prompt(history, params), params);
  }
  if (params.no_repeat_ngram_size > 0) ban_repeated_ngrams(row, history, params.no_repeat_ngram_size);
}

void ban_words(std::span<float> row, const Rules& rules, Tokens history) {
  for (const Tokens word : rules.bad_words) {
    if (ends_with(history, word.first(word.size() - 1))) row[word.back()] = kBanned;
  }
  if (std::ssize(history) < rules.min_length) {
    for (const TokenId token : rules.end_tokens) row[token] = kBanned;
  }
}

}  // namespace

void apply_rules(std::span<float> row, const Pick& pick, Tokens history) {
  if (pick.rules) add_biases(row, *pick.rules);
  penalise(row, pick.sampling, history);
  if (pick.rules) ban_words(row, *pick.rules, history);
  if (!pick.allowed) return;
  const std::span<const std::uint32_t> words = *pick.allowed;
  for (std::size_t token = 0; token < row.size(); ++token) {
    if ((words[token / 32] >> token % 32 & 1) == 0) row[token] = kBanned;
  }
}

SamplingParams sampling_after(const Pick& pick, Tokens history) {
  SamplingParams sampling = pick.sampling;
  if (sampling.top_p_decay == 1) return sampling;
  const Tokens generated = after_prompt(history, sampling);
  const auto count = std::find(generated.rbegin(), generated.rend(), sampling.top_p_reset) - generated.rbegin();
  const auto decayed = static_cast<float>(sampling.top_p * std::pow(double{sampling.top_p_decay}, count));
  sampling.top_p = std::max(decayed, std::min(sampling.top_p_min, sampling.top_p));
  return sampling;
}

float min_p_floor(float top, const SamplingParams& sampling) {
  return sampling.min_p > 0 ? top + sampling.temperature * std::log(sampling.min_p) : kBanned;
}

}  // namespace unspool
