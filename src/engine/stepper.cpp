#include "engine/stepper.h"

#include <algorithm>
#include <utility>

namespace unspool {
namespace {

/// Gives the next item, with the allocations that it had in the last step.
template <class Item>
Item& reuse(std::vector<Item>& items, int& used) {
  if (used == std::ssize(items)) items.emplace_back();
  return items[used++];
}

}  // namespace

Scheduler::Admission admission_of(const Settings& settings) {
  return {.prompt = settings.prompt,
          .max_length = settings.max_length,
          .score_prompt = settings.echo,
          .source_length = settings.source_length(),
          .lanes = settings.beams ? settings.beams->width : 1,
          // A back end can seat the next beams itself only where it sees all that ends one.
          .runs_ahead = settings.stop.empty()};
}

Stepper::Stepper(std::unique_ptr<Backend> backend, const Scheduler::Limits& limits)
    : backend_(std::move(backend)), limits_(limits), scheduler_(limits) {}

void Stepper::add(const std::shared_ptr<Job>& job) {
  const Settings& settings = job->settings();
  const int choices = settings.generates() && !settings.beams ? settings.choices : 1;
  // More choices than can run at once go in several parts, each of which computes the prompt for itself.
  for (int first = 0; first < choices; first += limits_.sequences) {
    Scheduler::Admission admission = admission_of(settings);
    admission.width = std::min(limits_.sequences, choices - first);
    if (first > 0) admission.score_prompt = false;
    tasks_.emplace(scheduler_.add(std::move(admission)), Task{.job = job, .choice = first});
  }
}

void Stepper::turn() {
  const bool submitted = submit();
  if (in_flight_.empty()) return;
  if (!submitted || std::ssize(in_flight_) == backend_->capacity().steps_in_flight) collect();
}

void Stepper::drop_ended() {
  std::erase_if(tasks_, [&](const auto& entry) {
    const bool ended = entry.second.job->channel().ended();
    if (ended) scheduler_.release(entry.first);
    return ended;
  });
}

void Stepper::cancel_all() {
  for (const auto& [id, task] : tasks_) task.job->channel().cancel();
  drop_ended();
}

void Stepper::fail_all(const std::exception_ptr& error) {
  for (const auto& [id, task] : tasks_) {
    task.job->channel().fail(error);
    task.job->channel().wake_reader();
  }
  tasks_.clear();
}

bool Stepper::submit() {
  const Scheduler::Batch& batch = scheduler_.plan();
  if (batch.chunks.empty()) return false;

  step_.copies.clear();
  for (const Scheduler::Copy& copy : batch.copies) step_.copies.push_back({.from = copy.from, .to = copy.to});
  step_.sources.clear();
  for (const Scheduler::Source& source : batch.sources) {
    const Settings& settings = tasks_.at(source.sequence).job->settings();
    step_.sources.push_back({.tokens = settings.source, .pages = {source.pages.begin(), source.pages.end()}});
    stats_.computed_tokens += settings.source_length();
  }

  std::vector<Claim>& claims = in_flight_.emplace_back();
  claims.reserve(batch.chunks.size());
  int spans = 0;
  int searches = 0;
  for (const Scheduler::Chunk& chunk : batch.chunks) {
    const Task& task = tasks_.at(chunk.sequence);
    if (chunk.lanes.size() > 1 && chunk.choices > 0) describe(chunk, *task.job, spans, reuse(step_.searches, searches));
    for (int lane = 0; lane < (chunk.generated ? std::ssize(chunk.lanes) : 1); ++lane) {
      describe(chunk, task, lane, reuse(step_.spans, spans));
      stats_.computed_tokens += std::max<std::int64_t>(std::ssize(chunk.tokens), 1);
    }
    claims.push_back({.sequence = chunk.sequence, .scores = chunk.scored, .choices = chunk.choices});
  }
  step_.spans.resize(spans);
  step_.searches.resize(searches);
  ++stats_.steps;
  stats_.preemptions = scheduler_.preemptions();
  backend_->submit(step_);
  return true;
}

void Stepper::describe(const Scheduler::Chunk& chunk, const Task& task, int lane, Span& span) const {
  const Settings& settings = task.job->settings();
  const auto& [slot, pages] = chunk.lanes[lane];
  // A decoder's start token joins the generated ones, whose pass a GPU replays from a graph.
  span.role = chunk.generated || !settings.source.empty() ? Role::kGenerated : Role::kPrompt;
  span.position = chunk.position;
  span.tokens.assign(chunk.tokens.begin(), chunk.tokens.end());
  span.first_token_slot.reset();
  if (chunk.tokens.empty()) {
    span.tokens.push_back(0);
    if (!settings.beams) span.first_token_slot = slot;
  }
  span.pages = pages;
  span.source_length = settings.source_length();
  span.source_pages.assign(chunk.source_pages.begin(), chunk.source_pages.end());

  const int count = static_cast<int>(span.tokens.size());
  span.picks.clear();
  for (int position = chunk.first_scored; position < chunk.first_scored + chunk.scored; ++position) {
    span.picks.emplace_back(settings.score(position)).offset = position - 1 - chunk.position;
  }
  const int choices = settings.beams ? std::min(chunk.choices, 1) : chunk.choices;
  for (int i = 0; i < choices; ++i) {
    Pick& pick = span.picks.emplace_back(task.job->pick(task.choice + i, chunk.position + count));
    pick.offset = count - 1;
    if (choices == 1 && !settings.beams) pick.slot = slot;
  }
}

void Stepper::describe(const Scheduler::Chunk& chunk, const Job& job, int first_span, BeamStep& search) const {
  const Settings& settings = job.settings();
  const BeamSettings& beams = job.search().settings();
  search.first_span = first_span;
  search.is_first = !chunk.generated;
  search.slots.clear();
  for (const Scheduler::Lane& lane : chunk.lanes) search.slots.push_back(lane.slot);
  search.shared_pages = settings.prompt_length() / limits_.page_tokens;
  search.lanes.clear();
  if (!settings.stop.empty()) search.lanes = job.search().lanes();
  search.end_tokens = settings.end_tokens;
  search.diversity_rate = beams.diversity_rate;
  search.renormalize = beams.renormalize;
}

void Stepper::collect() {
  const std::vector<Choice> choices = backend_->collect();
  std::span<const Choice> rest = choices;
  for (const Claim& claim : in_flight_.front()) {
    const std::size_t count = claim.scores + claim.choices;
    const auto task = tasks_.find(claim.sequence);
    if (task != tasks_.end()) {
      const std::shared_ptr<Job> job = task->second.job;
      deliver(claim, task->second, rest.first(count));
      job->channel().wake_reader();
    }
    rest = rest.subspan(count);
  }
  in_flight_.pop_front();
}

// NOLINTNEXTLINE(performance-unnecessary-value-param): the copy keeps the job alive once its task is erased.
void Stepper::deliver(const Claim& claim, Task task, std::span<const Choice> results) {
  Job& job = *task.job;
  if (!job.check(results)) {
    drop_ended();
    return;
  }
  if (claim.scores > 0 && !job.accept_scores(results.first(claim.scores))) release(claim.sequence);
  if (claim.choices == 0) return;

  const std::span<const Choice> choices = results.subspan(claim.scores);
  if (!job.settings().beams) {
    deliver_tokens(claim.sequence, task, choices);
  } else if (job.accept_candidates(choices)) {
    scheduler_.go_on(claim.sequence);
  } else {
    release(claim.sequence);
  }
}

void Stepper::deliver_tokens(SequenceId sequence, const Task& task, std::span<const Choice> tokens) {
  std::vector<Scheduler::Move> moves;
  std::vector<int> going_on;
  for (int i = 0; i < std::ssize(tokens); ++i) {
    if (!task.job->accept_token(task.choice + i, tokens[i])) continue;
    moves.push_back({.parent = sequence, .token = tokens[i].token});
    going_on.push_back(task.choice + i);
  }
  const std::vector<SequenceId> children = scheduler_.advance({&sequence, 1}, moves);
  if (children.empty()) tasks_.erase(sequence);
  for (std::size_t i = 0; i < children.size(); ++i) tasks_[children[i]] = {.job = task.job, .choice = going_on[i]};
}

void Stepper::release(SequenceId sequence) {
  scheduler_.release(sequence);
  tasks_.erase(sequence);
}

}  // namespace unspool
