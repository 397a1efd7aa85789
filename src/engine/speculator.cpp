#include "engine/speculator.h"

#include <algorithm>

namespace unspool {

void Speculator::remember(const Drafter& drafter) {
  if (options_.shares_outputs) recent_.add(drafter.output());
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
  const Drafter::Guess& guess = drafter.guess(settings, recent_, most, options_.vocabulary);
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
