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

std::vector<int> size_drafts(std::span<const std::span<const float>> guesses, int rows, const RowCosts& costs) {
  // Chances and costs are both estimates.
  constexpr float kLeastGain = 1.1F;
  constexpr float kLeastChance = 0.1F;
  std::vector<int> sizes(guesses.size());
  std::vector<int> best = sizes;
  auto tokens = static_cast<float>(rows);
  float best_speed = kLeastGain * tokens / costs.of(rows);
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
    if (const float speed = tokens / (costs.of(rows) + costs.wait); speed > best_speed) {
      best_speed = speed;
      best = sizes;
    }
  }
  return best;
}

}  // namespace unspool
