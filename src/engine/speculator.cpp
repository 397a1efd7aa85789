#include "engine/speculator.h"

#include <algorithm>

#include "program/weight_counts.h"

namespace unspool {

RowCosts with_experts(RowCosts costs, const Program& program) {
  const WeightCounts counts = count_weights(program);
  if (counts.routed == 0) return costs;
  costs.expert_weights = static_cast<float>(counts.chosen) / static_cast<float>(counts.active());
  costs.chosen_experts = static_cast<float>(counts.chosen) / static_cast<float>(counts.routed);
  return costs;
}

void Speculator::remember(const Drafter& drafter, const Settings& settings) {
  // Clients choose their salts, and each scope may take 400 KB.
  constexpr std::size_t kMostScopes = 128;
  if (!options_.shares_outputs) return;
  Scope& scope = scopes_[settings.cache_scope];
  scope.outputs.add(drafter.output());
  scope.last_added = ++added_;
  if (scopes_.size() <= kMostScopes) return;
  scopes_.erase(std::ranges::min_element(scopes_, {}, [](const auto& entry) { return entry.second.last_added; }));
}

bool Speculator::start(int rows) {
  rows_ = rows;
  candidates_.clear();
  chances_.clear();
  drafts_.clear();
  return rows < options_.costs.most_rows;
}

void Speculator::consider(SequenceId sequence, Drafter& drafter, const Settings& settings, int room) {
  if (room == 0) return;
  const int most = std::min(room, options_.costs.most_rows - rows_);
  const RecentOutputs none;
  const auto scope = scopes_.find(settings.cache_scope);
  const RecentOutputs& recent = scope == scopes_.end() ? none : scope->second.outputs;
  const Drafter::Guess& guess = drafter.guess(settings, recent, most, options_.vocabulary);
  if (guess.tokens.empty()) return;
  candidates_.push_back({.sequence = sequence, .tokens = guess.tokens});
  chances_.emplace_back(guess.chances);
}

void Speculator::finish() {
  if (candidates_.empty()) return;
  const std::vector<int> sizes = size_drafts(chances_, rows_, options_.costs);
  for (std::size_t i = 0; i < sizes.size(); ++i) {
    const std::span<const TokenId> tokens = candidates_[i].tokens.first(sizes[i]);
    if (tokens.empty()) continue;
    drafts_.push_back({.sequence = candidates_[i].sequence, .tokens = {tokens.begin(), tokens.end()}});
  }
}

}  // namespace unspool
