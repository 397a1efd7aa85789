#include "engine/stepper.h"

#include <algorithm>
#include <utility>

#include "unspool/error.h"

namespace unspool {
namespace {

Scheduler::Limits limits_of(const Capacity& capacity) {
  return {.page_tokens = capacity.page_tokens,
          .pages = capacity.pages,
          .step_tokens = capacity.step_tokens,
          .step_picks = capacity.step_picks,
          .slots = capacity.slots};
}

}  // namespace

Stepper::Stepper(std::unique_ptr<Backend> backend)
    : backend_(std::move(backend)), scheduler_(limits_of(backend_->capacity())) {}

void Stepper::add(const std::shared_ptr<Job>& job) {
  const Settings& settings = job->settings();
  const int choices = settings.generates() ? settings.choices : 1;
  // More choices than can run at once go in several groups, each of which computes the prompt for itself.
  const int slots = backend_->capacity().slots;
  for (int first = 0; first < choices; first += slots) {
    const SequenceId id = scheduler_.add({.prompt = settings.prompt,
                                          .max_length = settings.max_length,
                                          .width = std::min(slots, choices - first),
                                          .score_prompt = settings.echo && first == 0});
    lanes_.emplace(id, Lane{.job = job, .choice = first});
  }
}

void Stepper::turn() {
  const bool submitted = submit();
  if (in_flight_.empty()) return;
  if (!submitted || std::ssize(in_flight_) == backend_->capacity().steps_in_flight) collect();
}

void Stepper::drop_ended() {
  std::erase_if(lanes_, [&](const auto& entry) {
    const bool ended = entry.second.job->channel().ended();
    if (ended) scheduler_.release(entry.first);
    return ended;
  });
}

void Stepper::cancel_all() {
  for (const auto& [id, lane] : lanes_) lane.job->channel().cancel();
  drop_ended();
}

void Stepper::fail_all(const std::exception_ptr& error) {
  for (const auto& [id, lane] : lanes_) lane.job->channel().fail(error);
  lanes_.clear();
}

bool Stepper::submit() {
  const Scheduler::Batch& batch = scheduler_.plan();
  if (batch.chunks.empty()) return false;

  step_.copies.clear();
  for (const Scheduler::Copy& copy : batch.copies) step_.copies.push_back({.from = copy.from, .to = copy.to});
  step_.spans.resize(batch.chunks.size());
  std::vector<Claim>& claims = in_flight_.emplace_back(batch.chunks.size());
  for (std::size_t i = 0; i < batch.chunks.size(); ++i) {
    const Scheduler::Chunk& chunk = batch.chunks[i];
    describe(chunk, step_.spans[i]);
    claims[i] = {.sequence = chunk.sequence, .scores = chunk.scored, .choices = chunk.choices};
    stats_.computed_tokens += std::ssize(step_.spans[i].tokens);
  }
  ++stats_.steps;
  stats_.preemptions = scheduler_.preemptions();
  backend_->submit(step_);
  return true;
}

void Stepper::describe(const Scheduler::Chunk& chunk, Span& span) const {
  span.role = chunk.generated ? Role::kGenerated : Role::kPrompt;
  span.position = chunk.position;
  span.tokens.assign(chunk.tokens.begin(), chunk.tokens.end());
  span.first_token_slot.reset();
  if (chunk.tokens.empty()) {
    span.tokens.push_back(0);
    span.first_token_slot = chunk.slot;
  }
  span.pages.assign(chunk.pages.begin(), chunk.pages.end());

  const Lane& lane = lanes_.at(chunk.sequence);
  const Settings& settings = lane.job->settings();
  const int count = static_cast<int>(span.tokens.size());
  span.picks.clear();
  for (int position = chunk.first_scored; position < chunk.first_scored + chunk.scored; ++position) {
    span.picks.emplace_back(settings.score(position)).offset = position - 1 - chunk.position;
  }
  for (int i = 0; i < chunk.choices; ++i) {
    Pick& pick = span.picks.emplace_back(settings.choose(lane.choice + i, chunk.position + count));
    pick.offset = count - 1;
    if (chunk.choices == 1) pick.slot = chunk.slot;
  }
}

void Stepper::collect() {
  const std::vector<Choice> choices = backend_->collect();
  std::span<const Choice> rest = choices;
  for (const Claim& claim : in_flight_.front()) {
    const std::size_t count = claim.scores + claim.choices;
    if (lanes_.contains(claim.sequence)) deliver(claim, rest.first(count));
    rest = rest.subspan(count);
  }
  in_flight_.pop_front();
}

void Stepper::deliver(const Claim& claim, std::span<const Choice> results) {
  const Lane lane = lanes_.at(claim.sequence);
  if (!std::ranges::all_of(results, &Choice::finite)) {
    lane.job->channel().fail(std::make_exception_ptr(
        Error("the model's output is not finite: its weights are damaged, or its values overflow this dtype")));
    drop_ended();
    return;
  }
  if (claim.scores > 0 && !lane.job->accept_scores(results.first(claim.scores))) {
    scheduler_.release(claim.sequence);
    lanes_.erase(claim.sequence);
  }
  if (claim.choices == 0) return;

  std::vector<Scheduler::Move> moves;
  std::vector<int> going_on;
  for (int i = 0; i < claim.choices; ++i) {
    const Choice& choice = results[claim.scores + i];
    if (!lane.job->accept_token(lane.choice + i, choice)) continue;
    moves.push_back({.parent = claim.sequence, .token = choice.token});
    going_on.push_back(lane.choice + i);
  }
  const std::vector<SequenceId> children = scheduler_.advance({&claim.sequence, 1}, moves);
  if (children.empty()) lanes_.erase(claim.sequence);
  for (std::size_t i = 0; i < children.size(); ++i) lanes_[children[i]] = {.job = lane.job, .choice = going_on[i]};
}

}  // namespace unspool
