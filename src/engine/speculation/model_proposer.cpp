#include "engine/speculation/model_proposer.h"

#include <algorithm>
#include <utility>

namespace unspool {
namespace {

constexpr int kLongestDraft = 8;
/// A probe checks the last generated tokens that the model has not seen: at least so many, and at most.
constexpr int kFewestChecks = 8;
constexpr int kMostChecks = 16;

/// The share of decode's time that probes get: more where the model is nearer to paying.
float probe_share(float rate) { return 0.01F + 0.02F * rate; }

}  // namespace

ModelProposer::ModelProposer(std::unique_ptr<Backend> backend, const Options& options,
                             std::optional<PredictionLayer> layer)
    : costs_(options.costs),
      target_costs_(options.target_costs),
      layer_(std::move(layer)),
      runner_(std::move(backend), options.limits, layer_ ? &*layer_ : nullptr) {}

void ModelProposer::Record::add(bool is_hit) {
  constexpr float kFade = 0.97F;
  hits = kFade * hits + (is_hit ? 1.0F : 0.0F);
  guesses = kFade * guesses + 1;
}

ModelProposer::Sequence& ModelProposer::sequence_of(const Candidate& candidate) {
  // Another text may fare otherwise, so what the scope has seen counts for no more guesses than this.
  constexpr float kMostInherited = 12;
  const auto [entry, is_new] = sequences_.try_emplace(candidate.id);
  if (is_new) {
    const Record& known = scopes_.read(candidate.settings->cache_scope).record;
    const float guesses = std::min(known.guesses, kMostInherited);
    entry->second = {.record = {known.rate() * guesses, guesses},
                     .cached = runner_.cached_tokens(candidate),
                     .judged = candidate.settings->prompt_length()};
  }
  return entry->second;
}

void ModelProposer::note(const Candidate& candidate, Sequence& sequence, bool is_hit) {
  sequence.record.add(is_hit);
  scopes_.write(candidate.settings->cache_scope).record.add(is_hit);
}

void ModelProposer::judge_draft(const Candidate& candidate, Sequence& sequence) {
  // Accepted tokens earn probes too, so that a run of bad luck is soon found out.
  constexpr float kHitCredit = 0.1F;
  constexpr float kMostHitCredit = 4;
  for (const TokenId token : std::exchange(sequence.draft, {})) {
    if (sequence.judged == candidate.length()) return;
    const bool is_hit = token == candidate.tokens[sequence.judged++];
    note(candidate, sequence, is_hit);
    if (!is_hit) return;
    float& credit = scopes_.write(candidate.settings->cache_scope).credit;
    if (credit < kMostHitCredit) credit += kHitCredit;
  }
}

// A long prompt may take the model more time than its drafts would save, or be beyond its context. It then reads only
// the end, and the whole once it has guessed well.
std::optional<ModelProposer::Reading> ModelProposer::plan_reading(const Candidate& candidate,
                                                                  const Sequence& sequence) {
  constexpr float kStepsOnTrust = 1;
  constexpr int kShortestExcerpt = 16;
  constexpr float kConvincingHits = 7;
  // Of the time that the rest of the output is expected to take.
  constexpr float kEarnedShare = 0.1F;
  constexpr int kLongestExpectedOutput = 512;

  const std::optional<DraftRunner::Progress> progress = runner_.follow(candidate);
  const int length = candidate.length();
  const int context = runner_.limits().context;
  const std::optional<int> readable = layer_ ? layer_->first_readable(candidate) : 0;
  if (!readable || (progress && progress->end == length)) return std::nullopt;
  if (const int source = candidate.settings->source_length(); source > 0) {
    if (std::max(length, source) > context) return std::nullopt;
    return progress ? Reading{.tokens = length - progress->end} : Reading{.first = 0, .tokens = source + length};
  }

  const auto tokens_in = [&](float steps) {
    return static_cast<int>(
        std::min(std::max(steps / costs_.token, float{kShortestExcerpt}), static_cast<float>(context)));
  };
  const auto expected = static_cast<float>(std::min(candidate.settings->max_length - length, kLongestExpectedOutput));
  const int affordable =
      tokens_in(kStepsOnTrust + (sequence.record.hits >= kConvincingHits ? kEarnedShare * expected : 0));
  const int whole = length - sequence.cached;
  const bool takes_whole = !layer_ && length <= context && whole <= affordable;
  if (progress && progress->end >= *readable && length - progress->first <= context &&
      length - progress->end <= affordable && (progress->first == 0 || !takes_whole)) {
    return Reading{.tokens = length - progress->end};
  }
  if (takes_whole) return Reading{.first = 0, .tokens = whole};
  const int tokens = std::min({tokens_in(kStepsOnTrust), std::max(1, context / 2), length - *readable});
  return Reading{.first = length - tokens, .tokens = tokens};
}

bool ModelProposer::start_reading(const Candidate& candidate, Sequence& sequence) {
  constexpr int kRetryTokens = 64;
  if (!sequence.reading) return false;
  if (!sequence.reading->first || runner_.open(candidate, *sequence.reading->first)) return true;
  sequence.retry_length = candidate.length() + kRetryTokens;
  return false;
}

Proposer::Offer ModelProposer::offer_at(float rate, int most, int rows) const {
  Offer offer{.step_cost = costs_.step * target_costs_.of(rows)};
  float chance = 1;
  for (int i = 0; i < std::min(most, kLongestDraft); ++i) offer.chances.push_back(chance *= rate);
  return offer;
}

bool ModelProposer::could_pay(int rows) const {
  constexpr float kBestRate = 0.95F;
  const Offer best = offer_at(kBestRate, target_costs_.most_rows - rows, rows);
  return rows <= runner_.most_orders() && speed_up(best.chances, best.step_cost, rows, target_costs_) > kLeastSpeedUp;
}

Proposer::Offer ModelProposer::offer(const Candidate& candidate, int most, int rows) {
  Sequence& sequence = sequence_of(candidate);
  judge_draft(candidate, sequence);
  sequence.reading = plan_reading(candidate, sequence);
  const bool has_slow_masks = candidate.constraint != nullptr && candidate.constraint->is_slow();
  if (!could_pay(rows) || has_slow_masks || candidate.length() < sequence.retry_length) sequence.reading.reset();
  // Until it has been right, it is tried as cheaply as can be.
  if (sequence.record.hits <= Record::kFirstHits) most = 1;
  return sequence.reading ? offer_at(sequence.record.rate(), most, rows) : Offer();
}

void ModelProposer::propose(std::span<Order> orders) {
  std::vector<Order*> ready;
  bool has_read_ahead = false;
  for (Order& order : orders.first(std::min<std::size_t>(orders.size(), runner_.most_orders()))) {
    const Candidate& candidate = order.candidate;
    if (has_read_ahead && sequences_.at(candidate.id).reading.value_or(Reading()).tokens > DraftRunner::kMostUnread) {
      continue;  // The others wait for no more than one unfinished chunk.
    }
    if (!start_reading(candidate, sequences_.at(candidate.id))) continue;
    if (!runner_.is_ready(candidate.id)) runner_.catch_up(candidate);
    if (runner_.is_ready(candidate.id)) {
      ready.push_back(&order);
    } else {
      has_read_ahead = true;
    }
  }
  runner_.propose(ready);
  for (const Order* const order : ready) {
    Sequence& sequence = sequences_.at(order->candidate.id);
    sequence.judged = order->candidate.length();
    sequence.draft = order->tokens;
  }
}

void ModelProposer::pass(const Candidate& candidate, int rows) {
  Sequence& sequence = sequences_.at(candidate.id);
  if (!sequence.reading) return;
  const int checks = std::min(candidate.length() - sequence.judged, kMostChecks);
  const auto cost_of = [&](int tokens) {
    return costs_.step + costs_.token * static_cast<float>(tokens) + costs_.pick * static_cast<float>(checks);
  };
  Scope& scope = scopes_.write(candidate.settings->cache_scope);
  // Two misses may put a good model to rest, so the first probe is on loan, where it is short.
  const bool is_on_loan = !scope.has_probed && sequence.reading->tokens <= kMostChecks;
  if (!is_on_loan && scope.credit < cost_of(sequence.reading->tokens)) {
    scope.credit += probe_share(sequence.record.rate()) * target_costs_.of(rows) / static_cast<float>(rows);
    return;
  }
  if (checks < kFewestChecks || !start_reading(candidate, sequence)) return;
  scope.has_probed = true;
  scope.credit -= cost_of(std::min(sequence.reading->tokens, runner_.limits().chunk_tokens));
  for (const bool is_hit : runner_.catch_up(candidate, checks)) {
    note(candidate, sequence, is_hit);
    sequence.judged = candidate.length();
  }
}

void ModelProposer::forget(SequenceId id) {
  sequences_.erase(id);
  runner_.close(id);
  if (layer_) layer_->forget(id);
}

std::span<float> ModelProposer::watch(const Scheduler::Batch& batch, int rows) {
  return layer_ ? layer_->watch(batch, could_pay(std::max(rows, 1))) : std::span<float>();
}

void ModelProposer::collected() {
  if (layer_) layer_->collected();
}

}  // namespace unspool
