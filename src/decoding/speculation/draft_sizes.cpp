#include "decoding/speculation/draft_sizes.h"

#include <algorithm>
#include <cmath>
#include <cstddef>

namespace unspool {

float RowCosts::of(int rows) const {
  const int first = std::min(rows, first_rows);
  const float dense = 1 + first_cost * static_cast<float>(first - 1) + later_cost * static_cast<float>(rows - first);
  // How many times as many experts are read as for one row, if each row chooses by chance.
  const float experts = (1 - std::pow(1 - chosen_experts, static_cast<float>(rows))) / chosen_experts;
  return dense + expert_weights * std::max(0.0F, experts - dense);
}

std::vector<int> size_drafts(std::span<const std::span<const float>> guesses, int rows, const RowCosts& costs,
                             std::span<const float> step_costs) {
  constexpr float kLeastChance = 0.1F;
  std::vector<int> sizes(guesses.size());
  std::vector<int> best = sizes;
  auto tokens = static_cast<float>(rows);
  float best_speed = kLeastSpeedUp * tokens / costs.of(rows);
  float making = 0;
  while (++rows <= costs.most_rows) {
    std::size_t likeliest = guesses.size();
    float chance = kLeastChance;
    for (std::size_t i = 0; i < guesses.size(); ++i) {
      if (sizes[i] == std::ssize(guesses[i]) || guesses[i][sizes[i]] <= chance) continue;
      likeliest = i;
      chance = guesses[i][sizes[i]];
    }
    if (likeliest == guesses.size()) break;
    ++sizes[likeliest];
    tokens += chance;
    if (!step_costs.empty()) making = std::max(making, step_costs[likeliest] * static_cast<float>(sizes[likeliest]));
    if (const float speed = tokens / (costs.of(rows) + costs.wait + making); speed > best_speed) {
      best_speed = speed;
      best = sizes;
    }
  }
  return best;
}

float speed_up(std::span<const float> guess, float step_cost, int rows, const RowCosts& costs) {
  float best = 0;
  float tokens = 1;
  for (int size = 1; size <= std::ssize(guess) && (size == 1 || rows * (size + 1) <= costs.most_rows); ++size) {
    tokens += guess[size - 1];
    const float time = costs.of(rows * (size + 1)) + costs.wait + step_cost * static_cast<float>(size);
    best = std::max(best, tokens * costs.of(rows) / time);
  }
  return best;
}

}  // namespace unspool
