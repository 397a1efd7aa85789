#include "engine/engine_core.h"

#include <algorithm>
#include <utility>

namespace unspool {
namespace {

bool only_fills_cache(const Settings& settings) {
  return settings.fill_cache && !settings.generates() && !(settings.echo && settings.prompt_length() > 1);
}

/// Whether a sequence's next step needs to know what its last one chose.
bool needs_last_choice(const Job& job, int choice) {
  // A back end can choose the next beams itself only where it sees all that ends one.
  return (job.settings().beams && !job.settings().stop.empty()) || job.awaits_host(choice);
}

}  // namespace

Scheduler::Admission admission_of(const Settings& settings) {
  const bool chooses = !only_fills_cache(settings);
  return {.prompt = settings.prompt,
          .max_length = chooses ? settings.max_length : settings.prompt_length() + 1,
          .score_prompt = settings.echo,
          .source_length = settings.source_length(),
          .beams = settings.beams ? settings.beams->width : 1,
          .chooses = chooses,
          .party = settings.party,
          .cache_scope = settings.cache_scope,
          .caches_output = settings.reply_caching == ReplyCaching::kKeepPages};
}

EngineCore::EngineCore(std::unique_ptr<Backend> backend, const Scheduler::Limits& limits, Speculator speculator)
    : speculator_(std::move(speculator)),
      backend_(std::move(backend)),
      limits_(limits),
      scheduler_(limits),
      writer_(limits.page_tokens),
      stats_{.total_pages = limits.pages, .total_window_pages = limits.window_pages, .total_states = limits.states} {}

void EngineCore::add(const std::shared_ptr<Job>& job) {
  const Settings& settings = job->settings();
  if (reply_task_ && prefills_reply()) {
    replies_.put_back(tasks_.at(*reply_task_).job);
    release(*reply_task_);
  }
  replies_.drop_repeated(settings);
  const int choices = settings.generates() && !settings.beams ? settings.choices : 1;
  // More choices than can run at once go in several parts, each of which computes the prompt for itself. Only the
  // first scores it. That one wants every lane, and a party starts in order, so no other part gives a token before it.
  const int widest = limits_.states > 0 ? std::min(limits_.sequences, limits_.states) : limits_.sequences;
  for (int first = 0; first < choices; first += widest) {
    Scheduler::Admission admission = admission_of(settings);
    admission.width = std::min(widest, choices - first);
    if (first > 0) admission.score_prompt = false;
    tasks_.emplace(scheduler_.add(std::move(admission)), Task{.job = job, .choice = first});
  }
  const std::lock_guard lock(stats_mutex_);
  count_load();
}

// Its steps are short, and go one at a time, so a request that arrives waits for little.
void EngineCore::start_reply() {
  constexpr int kMostTokens = 256;
  const std::shared_ptr<Job> job = replies_.take();
  Scheduler::Admission admission = admission_of(job->settings());
  admission.chunk_tokens =
      std::clamp(limits_.chunk_tokens / 4, std::min(limits_.page_tokens, kMostTokens), kMostTokens);
  const SequenceId sequence = scheduler_.add(std::move(admission));
  tasks_.emplace(sequence, Task{.job = job});
  reply_task_ = sequence;
}

void EngineCore::keep_reply(SequenceId sequence, const Job& job) {
  const Settings& settings = job.settings();
  if (settings.reply_caching != ReplyCaching::kPrefillWhenIdle) return;
  const std::span<const TokenId> tokens = scheduler_.tokens_of(sequence);
  if (std::ssize(tokens) / limits_.page_tokens > settings.prompt_length() / limits_.page_tokens) {
    replies_.add(tokens, settings.cache_scope);
  }
}

void EngineCore::turn() {
  if (tasks_.empty() && in_flight_.empty() && !replies_.empty()) start_reply();
  if (prefills_reply() && !in_flight_.empty()) return collect();
  // A draft follows a token that the host knows. All wait for it, or its sequence would miss every other step.
  const bool submitted = !owes_masks_ && (in_flight_.empty() || !speculator_.wants_step_to_wait()) && submit();
  if (in_flight_.empty()) return await_a_mask();
  supply_masks();
  if (!submitted || std::ssize(in_flight_) == backend_->capacity().steps_in_flight) collect();
}

void EngineCore::drop_ended() {
  const std::lock_guard lock(stats_mutex_);
  release_ended();
  count_load();
}

void EngineCore::cancel_all() {
  replies_ = {};
  for (const auto& [id, task] : tasks_) task.job->channel().cancel();
  drop_ended();
}

void EngineCore::fail_all(const std::exception_ptr& error) {
  for (const auto& [id, task] : tasks_) task.job->channel().fail(error);
  for (const auto& [id, task] : tasks_) answered_.push_back(task.job);
  drop_ended();
  wake_readers();
}

EngineStats EngineCore::stats() const {
  const std::lock_guard lock(stats_mutex_);
  return stats_;
}

bool EngineCore::submit() {
  resume_with_masks();
  const Scheduler::Batch& batch = scheduler_.plan(speculator_.drafts());
  count(batch);
  if (batch.chunks.empty()) return false;

  writer_.start(batch.copies);
  for (const Scheduler::Source& source : batch.sources) writer_.add_source(source, *tasks_.at(source.sequence).job);
  std::vector<Claim>& claims = in_flight_.emplace_back();
  claims.reserve(batch.chunks.size());
  bool needs_masks = false;
  for (const Scheduler::Chunk& chunk : batch.chunks) {
    const auto& [job, choice] = tasks_.at(chunk.sequence);
    writer_.add_chunk(chunk, *job, choice);
    if (chunk.choices > 0 && needs_last_choice(*job, choice)) scheduler_.hold(chunk.sequence);
    const bool ends_prompt = chunk.position + std::ssize(chunk.tokens) == job->settings().prompt_length();
    claims.push_back({.sequence = chunk.sequence,
                      .scores = chunk.scored,
                      .choices = chunk.choices,
                      .is_last = ends_prompt && only_fills_cache(job->settings()),
                      .position = chunk.position + std::max(1, static_cast<int>(chunk.tokens.size())),
                      .draft = {chunk.draft.begin(), chunk.draft.end()},
                      .usable = chunk.draft.size()});
    Constraint* const constraint = job->constraint(choice);
    if (constraint == nullptr || chunk.choices == 0 || claims.back().position == job->settings().prompt_length())
      continue;
    needs_masks = claims.back().needs_masks = true;
    if (!chunk.draft.empty()) constraint->look_ahead(chunk.draft);
  }
  const Step& step = writer_.finish(speculator_.watch(batch, scheduler_.wanted_lanes()));
  owes_masks_ = needs_masks && backend_->capacity().takes_late_masks;
  if (needs_masks && !owes_masks_) writer_.set_masks(gather_masks());
  backend_->submit(step);
  return true;
}

void EngineCore::count(const Scheduler::Batch& batch) {
  const std::lock_guard lock(stats_mutex_);
  count_load();
  if (prefills_reply()) return;
  if (!batch.chunks.empty()) ++stats_.steps;
  for (const Scheduler::Source& source : batch.sources) {
    stats_.computed_tokens += tasks_.at(source.sequence).job->settings().source_length();
  }
  for (const Scheduler::Chunk& chunk : batch.chunks) {
    stats_.computed_tokens += chunk.tokens.empty() ? std::ssize(chunk.beams) : std::ssize(chunk.tokens);
    stats_.computed_tokens += std::ssize(chunk.draft);
    stats_.drafted_tokens += std::ssize(chunk.draft);
    if (!chunk.is_first && chunk.reused == 0) continue;
    const auto& [job, choice] = tasks_.at(chunk.sequence);
    if (choice > 0) continue;  // A request's prompt counts once.
    const Settings& settings = job->settings();
    if (chunk.is_first) stats_.prompt_tokens += std::ssize(settings.source.empty() ? settings.prompt : settings.source);
    stats_.cached_tokens += chunk.reused;
    job->channel().add_cached_tokens(chunk.reused);
  }
}

void EngineCore::count_load() {
  if (prefills_reply()) return;
  stats_.preemptions = scheduler_.preemptions();
  stats_.running_sequences = scheduler_.running();
  stats_.waiting_sequences = scheduler_.waiting();
  stats_.used_pages = limits_.pages - scheduler_.free_pages();
  stats_.used_window_pages = limits_.window_pages - scheduler_.free_room().window_pages;
  stats_.used_states = limits_.states - scheduler_.free_room().states;
  stats_.cached_pages = scheduler_.cached_pages();
}

void EngineCore::collect() {
  const std::vector<Choice> choices = backend_->collect();
  speculator_.collected();
  std::unique_lock lock(stats_mutex_);
  extended_.clear();
  std::span<const Choice> rest = choices;
  for (const Claim& claim : in_flight_.front()) {
    const std::size_t results = claim.scores + claim.choices + claim.draft.size();
    if (const auto task = tasks_.find(claim.sequence); task != tasks_.end() && !claim.is_void) {
      answered_.push_back(task->second.job);
      deliver(claim, task->second, rest.first(results));
    }
    rest = rest.subspan(results);
  }
  in_flight_.pop_front();
  count_load();
  lock.unlock();
  wake_readers();
  supply_masks();
  pause_for_masks();
  // Last, so that no token waits while its prompt is indexed.
  choose_drafts();
}

void EngineCore::wake_readers() {
  for (const std::shared_ptr<Job>& job : answered_) job->channel().wake_reader();
  answered_.clear();
}

// NOLINTNEXTLINE(performance-unnecessary-value-param): the copy keeps the job alive once its task is erased.
void EngineCore::deliver(const Claim& claim, Task task, std::span<const Choice> results) {
  if (!claim.draft.empty()) {
    deliver_draft(claim, task, results);
    return;
  }
  Job& job = *task.job;
  if (!job.check(task.choice, results)) {
    release_ended();
    return;
  }
  if (claim.is_last) {
    job.channel().finish(FinishReason::kLength);
    release(claim.sequence);
  }
  if (claim.scores > 0 && !job.accept_scores(results.first(claim.scores))) release(claim.sequence);
  if (claim.choices == 0) return;

  if (job.settings().beams && claim.position < job.settings().prompt_length() + job.search().length()) {
    scheduler_.go_on(claim.sequence);  // A replay, whose candidates the search has had.
    return;
  }
  const std::span<const Choice> choices = results.subspan(claim.scores);
  stats_.generated_tokens += job.settings().beams ? 1 : std::ranges::count(choices, false, &Choice::blocked);
  if (!job.settings().beams) {
    deliver_tokens(claim.sequence, task, choices);
  } else if (job.accept_candidates(choices)) {
    scheduler_.go_on(claim.sequence);
  } else {
    release(claim.sequence);
  }
}

// What follows a wrong token is never looked at: it may well be blocked, or not finite.
void EngineCore::deliver_draft(const Claim& claim, const Task& task, std::span<const Choice> results) {
  for (std::size_t kept = 0;; ++kept) {
    const std::span<const Choice> next = results.subspan(kept, 1);
    if (!task.job->check(task.choice, next)) {
      release_ended();
      return;
    }
    if (!next.front().blocked) ++stats_.generated_tokens;
    if (kept == claim.usable || next.front().blocked || next.front().token != claim.draft[kept]) {
      scheduler_.keep_draft(claim.sequence, std::span(claim.draft).first(kept));
      deliver_tokens(claim.sequence, task, next);
      return;
    }
    ++stats_.accepted_tokens;
    if (!task.job->accept_token(task.choice, next.front())) {
      remember_output(claim.sequence, *task.job, std::span(claim.draft).first(kept + 1));
      if (task.job->settings().reply_caching != ReplyCaching::kNone) {
        scheduler_.keep_draft(claim.sequence, std::span(claim.draft).first(kept));
        keep_reply(claim.sequence, *task.job);
      }
      release(claim.sequence);
      return;
    }
  }
}

void EngineCore::deliver_tokens(SequenceId sequence, const Task& task, std::span<const Choice> tokens) {
  std::vector<Scheduler::Move> moves;
  std::vector<Task> going_on;
  for (int i = 0; i < std::ssize(tokens); ++i) {
    Task child{.job = task.job, .choice = task.choice + i};
    if (!task.job->accept_token(child.choice, tokens[i])) {
      remember_output(sequence, *task.job, std::span(&tokens[i].token, tokens[i].blocked ? 0 : 1));
      keep_reply(sequence, *task.job);
      continue;
    }
    moves.push_back({.parent = sequence, .token = tokens[i].token});
    going_on.push_back(std::move(child));
  }
  const std::vector<SequenceId> children = scheduler_.advance({&sequence, 1}, moves);
  if (children.empty()) {
    tasks_.erase(sequence);
    speculator_.forget(sequence);
  }
  for (std::size_t i = 0; i < children.size(); ++i) tasks_[children[i]] = std::move(going_on[i]);
  extended_.insert(extended_.end(), children.begin(), children.end());
}

// The scheduler has yet to get the `last` tokens.
void EngineCore::remember_output(SequenceId sequence, const Job& job, std::span<const TokenId> last) {
  const std::span<const TokenId> earlier = scheduler_.tokens_of(sequence).subspan(job.settings().prompt.size());
  std::vector<TokenId> output(earlier.begin(), earlier.end());
  output.insert(output.end(), last.begin(), last.end());
  speculator_.remember(job.settings(), output);
}

void EngineCore::choose_drafts() {
  if (!speculator_.start(scheduler_.wanted_lanes())) return;
  for (const SequenceId sequence : extended_) {
    const auto task = tasks_.find(sequence);
    if (task == tasks_.end()) continue;
    const auto& [job, choice] = task->second;
    if (job->awaits_host(choice)) continue;
    speculator_.consider({.id = sequence,
                          .settings = &job->settings(),
                          .choice = choice,
                          .tokens = scheduler_.tokens_of(sequence),
                          .constraint = job->constraint(choice)},
                         scheduler_.draft_room(sequence));
  }
  speculator_.finish(!in_flight_.empty());
}

void EngineCore::release_ended() {
  std::erase_if(tasks_, [&](const auto& entry) {
    const bool ended = entry.second.job->channel().ended();
    if (ended) {
      scheduler_.release(entry.first);
      speculator_.forget(entry.first);
    }
    return ended;
  });
}

void EngineCore::release(SequenceId sequence) {
  scheduler_.release(sequence);
  speculator_.forget(sequence);
  tasks_.erase(sequence);
}

}  // namespace unspool
