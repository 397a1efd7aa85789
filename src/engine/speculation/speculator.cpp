#include "engine/speculation/speculator.h"

#include <algorithm>
#include <utility>

namespace unspool {

Speculator::Speculator(const RowCosts& costs, std::vector<std::unique_ptr<Proposer>> proposers)
    : costs_(costs), proposers_(std::move(proposers)) {}

bool Speculator::start(int rows) {
  rows_ = rows;
  bids_.clear();
  drafts_.clear();
  wants_step_to_wait_ = false;
  return !proposers_.empty() && rows < costs_.most_rows;
}

void Speculator::consider(const Candidate& candidate, int room) {
  if (room == 0) return;
  Bid& bid = bids_.emplace_back(Bid{.candidate = candidate});
  float best = 0;
  for (const std::unique_ptr<Proposer>& proposer : proposers_) {
    Proposer::Offer offer = proposer->offer(candidate, std::min(room, costs_.most_rows - rows_), rows_);
    const float gain = speed_up(offer.chances, offer.step_cost, rows_, costs_);
    // A poor draft that is free may still fill a step that has others.
    if (gain <= best || (offer.step_cost > 0 && gain <= 1)) continue;
    best = gain;
    bid.proposer = proposer.get();
    bid.offer = std::move(offer);
  }
}

void Speculator::finish(bool is_step_in_flight) {
  std::vector<std::span<const float>> chances;
  std::vector<float> step_costs;
  for (const Bid& bid : bids_) {
    chances.emplace_back(bid.offer.chances);
    step_costs.push_back(bid.offer.step_cost);
  }
  const std::vector<int> sizes = size_drafts(chances, rows_, costs_, step_costs);
  for (const std::unique_ptr<Proposer>& proposer : proposers_) {
    for (std::size_t i = 0; i < sizes.size(); ++i) {
      if (sizes[i] == 0) proposer->pass(bids_[i].candidate, rows_);
    }
    if (!is_step_in_flight) make_drafts(*proposer, sizes);
  }
  wants_step_to_wait_ =
      is_step_in_flight ? std::ranges::any_of(sizes, [](int size) { return size > 0; }) : !drafts_.empty();
}

void Speculator::make_drafts(Proposer& proposer, std::span<const int> sizes) {
  std::vector<Proposer::Order> orders;
  for (std::size_t i = 0; i < sizes.size(); ++i) {
    if (sizes[i] == 0 || bids_[i].proposer != &proposer) continue;
    orders.push_back({.candidate = bids_[i].candidate, .size = sizes[i]});
  }
  if (orders.empty()) return;
  proposer.propose(orders);
  for (Proposer::Order& order : orders) {
    if (!order.tokens.empty()) drafts_.push_back({.sequence = order.candidate.id, .tokens = std::move(order.tokens)});
  }
}

void Speculator::remember(const Settings& settings, std::span<const TokenId> output) {
  for (const std::unique_ptr<Proposer>& proposer : proposers_) proposer->remember(settings, output);
}

void Speculator::forget(SequenceId id) {
  for (const std::unique_ptr<Proposer>& proposer : proposers_) proposer->forget(id);
}

std::span<float> Speculator::watch(const Scheduler::Batch& batch, int rows) {
  std::span<float> outputs;
  for (const std::unique_ptr<Proposer>& proposer : proposers_) {
    if (const std::span<float> wanted = proposer->watch(batch, rows); !wanted.empty()) outputs = wanted;
  }
  return outputs;
}

void Speculator::collected() {
  for (const std::unique_ptr<Proposer>& proposer : proposers_) proposer->collected();
}

}  // namespace unspool
