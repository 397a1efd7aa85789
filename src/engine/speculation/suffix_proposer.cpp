#include "engine/speculation/suffix_proposer.h"

namespace unspool {

Proposer::Offer SuffixProposer::offer(const Candidate& candidate, int most, int /*rows*/) {
  const Settings& settings = *candidate.settings;
  Drafter& drafter = drafters_[candidate.id];
  for (const TokenId token : candidate.tokens.subspan(settings.prompt.size() + drafter.output().size())) {
    drafter.push(token);
  }
  return {.chances = drafter.guess(settings, outputs_.read(settings.cache_scope), most, vocabulary_).chances};
}

void SuffixProposer::propose(std::span<Order> orders) {
  for (Order& order : orders) {
    const std::vector<TokenId>& guess = drafters_.at(order.candidate.id).last_guess().tokens;
    order.tokens.assign(guess.begin(), guess.begin() + order.size);
  }
}

void SuffixProposer::remember(const Settings& settings, std::span<const TokenId> output) {
  if (shares_outputs_) outputs_.write(settings.cache_scope).add(output);
}

}  // namespace unspool
