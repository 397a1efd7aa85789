#include "engine/speculation/draft_runner.h"

#include <algorithm>
#include <chrono>
#include <deque>
#include <utility>

#include "base/arithmetic.h"

namespace unspool {
namespace {

/// How long a draft waits for a constraint's mask, before it ends there.
constexpr auto kMaskWait = std::chrono::milliseconds(2);
/// The CPU commits memory on first use, and old prompts make it take no more than this many tokens.
constexpr int kReadyTokens = 8192;

KvCache::Limits cache_limits_of(const Backend& backend, const DraftRunner::Limits& limits) {
  const Capacity& capacity = backend.capacity();
  const bool is_allocated = backend.info().device.starts_with("cuda");
  return {.page_tokens = capacity.page_tokens,
          .size = {.pages = capacity.pages, .window_pages = capacity.window_pages, .states = capacity.states},
          .ready_pages = is_allocated ? capacity.pages : kReadyTokens / capacity.page_tokens,
          .ready_states = capacity.states,
          .window = capacity.window,
          .chunk_tokens = limits.chunk_tokens,
          .snapshot_tokens = Scheduler::Limits().snapshot_tokens,
          .prefix_cache = limits.prefix_cache};
}

std::shared_ptr<const Rules> rules_within(const std::shared_ptr<const Rules>& given, int vocabulary, int first) {
  if (!given) return nullptr;
  Rules rules = *given;
  const auto is_beyond = [&](TokenId token) { return token >= vocabulary; };
  std::erase_if(rules.biases, [&](const TokenBias& each) { return is_beyond(each.token); });
  std::erase_if(rules.bad_words, [&](const auto& word) { return std::ranges::any_of(word, is_beyond); });
  std::erase_if(rules.end_tokens, is_beyond);
  rules.min_length = std::max(0, rules.min_length - first);
  return std::make_shared<const Rules>(std::move(rules));
}

std::vector<PageCopy> page_copies(std::span<const KvCache::Copy> copies) {
  std::vector<PageCopy> written;
  for (const KvCache::Copy& copy : copies) written.push_back({.from = copy.from, .to = copy.to});
  return written;
}

}  // namespace

DraftRunner::DraftRunner(std::unique_ptr<Backend> backend, const Limits& limits, const LayerInputs* layer)
    : backend_(std::move(backend)), limits_(limits), layer_(layer), cache_(cache_limits_of(*backend_, limits)) {}

DraftRunner::Line DraftRunner::make_line(const Candidate& candidate, int first) const {
  Line line;
  line.first = first;
  append_tokens(line, candidate);
  // Some models are lost without their begin token.
  if (layer_ == nullptr && candidate.tokens.front() < limits_.vocabulary)
    line.tokens.front() = candidate.tokens.front();
  line.cache_scope = candidate.settings->cache_scope;
  line.source_length = candidate.settings->source_length();
  line.prompt_length = line.known() - 1;
  line.next_pick = line.known();
  line.max_length = limits_.context + 1;
  // A draft's bits do not matter, so decode's pages may serve a prompt.
  line.caches_output = backend_->capacity().states == 0;
  line.beams.resize(1);
  return line;
}

void DraftRunner::append_tokens(Line& line, const Candidate& candidate) const {
  for (const TokenId token : candidate.tokens.subspan(line.first + line.known())) {
    line.tokens.push_back(token < limits_.vocabulary ? token : 0);
  }
}

std::optional<DraftRunner::Progress> DraftRunner::follow(const Candidate& candidate) {
  const auto entry = lines_.find(candidate.id);
  if (entry == lines_.end()) return std::nullopt;
  Line& line = entry->second;
  const bool has_drafted = line.computed == line.known();
  append_tokens(line, candidate);
  if (has_drafted) {
    // The last token is read again in any case, since its logits are wanted.
    for (const TokenId token : std::exchange(line.guessed, {})) {
      if (line.computed >= line.known() - 1 || line.tokens[line.computed] != token) break;
      ++line.computed;
    }
    cache_.trim_draft(line);
    cache_.settle(line);
  }
  return Progress{line.first, line.first + line.computed};
}

int DraftRunner::cached_tokens(const Candidate& candidate) const {
  return limits_.prefix_cache ? cache_.cached_length(make_line(candidate, 0)) : 0;
}

bool DraftRunner::open(const Candidate& candidate, int first) {
  close(candidate.id);
  Line line = make_line(candidate, first);
  if (cache_.lacking_to_start(line, /*borrows=*/true).any()) return false;
  cache_.start(line);
  const Settings& settings = *candidate.settings;
  line.rules = rules_within(settings.rules, limits_.vocabulary, first);
  line.allowed = widened(settings.allowed);
  if (!settings.source.empty()) {
    step_.sources.push_back({.tokens = settings.source, .pages = line.source_pages});
    submit(false);
    backend_->collect();
  }
  lines_.emplace(candidate.id, std::move(line));
  return true;
}

void DraftRunner::close(SequenceId id) {
  const auto entry = lines_.find(id);
  if (entry == lines_.end()) return;
  cache_.give_up(entry->second);
  lines_.erase(entry);
}

bool DraftRunner::is_ready(SequenceId id) const {
  const auto entry = lines_.find(id);
  if (entry == lines_.end()) return false;
  const Line& line = entry->second;
  return line.computed >= line.prompt_length && line.known() - line.computed <= kMostUnread;
}

SharedMask DraftRunner::widened(SharedMask mask) const {
  const int words = ceil_div(limits_.vocabulary, 32);
  if (!mask || std::ssize(*mask) >= words) return mask;
  std::vector<std::uint32_t> wide = *mask;
  wide.resize(words);
  return std::make_shared<const std::vector<std::uint32_t>>(std::move(wide));
}

// Takes the pages up to `end`, or as many as there are, and counts them as computed.
void DraftRunner::reach(Line& line, int end) {
  const int page_tokens = backend_->capacity().page_tokens;
  while (line.computed < end && !cache_.lacking_to_step(line, /*borrows=*/true).any()) {
    line.computed = cache_.extend(line, std::min(end, round_up(line.computed + 1, page_tokens)));
  }
}

// The caller gives it its tokens.
Span& DraftRunner::add_span(const Line& line, int position, int count) {
  const CachedSequence::Beam& beam = line.beams.front();
  const bool is_prefill = position < line.prompt_length && line.source_length == 0;
  Span& span = step_.spans.emplace_back(Span{.phase = is_prefill ? Phase::kPrefill : Phase::kDecode,
                                             .position = position,
                                             .pages = beam.pages,
                                             .source_length = line.source_length,
                                             .source_pages = line.source_pages,
                                             .window_pages = beam.window_pages,
                                             .state = beam.state});
  for (const auto& [length, state] : line.snapshots) {
    const int offset = length - 1 - position;
    if (offset >= 0 && offset < count) span.snapshots.push_back({.offset = offset, .state = state});
  }
  return span;
}

void DraftRunner::add_known(const Line& line, const Candidate& candidate, int start, int end) {
  add_span(line, start, end - start).tokens.assign(line.tokens.begin() + start, line.tokens.begin() + end);
  if (layer_ == nullptr) return;
  for (int position = start; position < end; ++position)
    layer_->append_input(candidate, line.first + position, inputs_);
}

// It draws with the noise that the target will use at this position, so like logits give the same token.
Pick DraftRunner::make_pick(const Line& line, const Candidate& candidate, int position, int offset) const {
  Pick pick = candidate.settings->choose(candidate.choice, line.first + position);
  pick.offset = offset;
  pick.alternatives = 0;
  pick.rules = line.rules;
  pick.allowed = line.allowed;
  pick.sampling.prompt_length = std::max(0, pick.sampling.prompt_length - line.first);
  if (pick.forced >= limits_.vocabulary) pick.forced.reset();
  return pick;
}

void DraftRunner::submit(bool wants_outputs) {
  KvCache::Copies copies;
  cache_.take_copies(copies);
  step_.copies = page_copies(copies.pages);
  step_.window_copies = page_copies(copies.window_pages);
  step_.state_copies = page_copies(copies.states);
  step_.inputs = inputs_;
  if (wants_outputs) {
    std::size_t rows = 0;
    last_rows_.clear();
    for (const Span& span : step_.spans) last_rows_.push_back((rows += span.tokens.size()) - 1);
    outputs_.resize(rows * layer_->layer().width());
    step_.outputs = outputs_;
  }
  backend_->submit(step_);
  step_ = {};
  inputs_.clear();
}

std::vector<bool> DraftRunner::catch_up(const Candidate& candidate, int checks) {
  Line& line = lines_.at(candidate.id);
  const int start = line.computed;
  // A span is all prefill or all decode.
  const int end = start < line.prompt_length ? line.prompt_length : line.known() - 1;
  if (start >= end) return {};
  reach(line, std::min(end, start + limits_.chunk_tokens));
  if (line.computed == start) {
    close(candidate.id);
    return {};
  }
  add_known(line, candidate, start, line.computed);
  const int first_checked = std::max(start + 1, line.known() - std::min(checks, backend_->capacity().step_picks));
  for (int position = first_checked; position <= line.computed; ++position) {
    step_.spans.back().picks.push_back(make_pick(line, candidate, position, position - 1 - start));
  }
  submit(false);
  std::vector<bool> hits;
  for (const Choice& choice : backend_->collect())
    hits.push_back(choice.token == line.tokens[first_checked + hits.size()]);
  cache_.settle(line);
  return hits;
}

// Adds the span that chooses token `index` of a draft, unless the draft ends before it.
bool DraftRunner::add_draft_step(const Work& work, int index, std::optional<int> slot) {
  Proposer::Order& order = *work.order;
  const Line& line = *work.line;
  if (index >= order.size) return false;
  Pick pick = make_pick(line, order.candidate, line.known() + index, index == 0 ? line.known() - 1 - work.start : 0);
  pick.slot = slot;
  if (Constraint* const constraint = order.candidate.constraint) {
    if (index > 0) constraint->look_ahead(order.tokens);
    pick.allowed = widened(constraint->mask(index, std::chrono::steady_clock::now() + kMaskWait));
    if (!pick.allowed) order.size = index;
    // The first step runs in any case, since its tokens count as read.
    if (!pick.allowed && index > 0) return false;
  }
  if (index == 0) {
    add_known(line, order.candidate, work.start, line.known());
  } else {
    Span& span = add_span(line, line.known() + index - 1, 1);
    span.tokens = {slot ? 0 : order.tokens.back()};
    span.first_token_slot = slot;
    if (layer_ != nullptr) {
      layer_->layer().append_input(order.tokens.back(), work.hidden, PredictionLayer::Origin::kLayer, inputs_);
    }
  }
  step_.spans.back().picks.push_back(std::move(pick));
  return true;
}

void DraftRunner::take_tokens(std::span<Work* const> works, int index) {
  const std::vector<Choice> choices = backend_->collect();
  for (std::size_t i = 0; i < works.size(); ++i) {
    Proposer::Order& order = *works[i]->order;
    if (index >= order.size) continue;
    // A prediction layer reads an accepted token again, with the target's own hidden state.
    if (index > 0 && layer_ == nullptr) works[i]->line->guessed.push_back(order.tokens.back());
    const Choice& choice = choices[i];
    if (!choice.finite || choice.blocked || choice.token >= limits_.target_vocabulary ||
        std::ranges::count(order.candidate.settings->end_tokens, choice.token) > 0) {
      order.size = index;
      continue;
    }
    order.tokens.push_back(choice.token);
    if (layer_ == nullptr || index + 1 == order.size) continue;
    const auto width = static_cast<std::size_t>(layer_->layer().width());
    const std::span<const float> row = std::span(outputs_).subspan(last_rows_[i] * width, width);
    works[i]->hidden.assign(row.begin(), row.end());
  }
}

void DraftRunner::propose(std::span<Proposer::Order* const> orders) {
  std::vector<Work> works;
  // Unless the host has a part in each step, the next reads its token from a slot.
  bool runs_ahead = layer_ == nullptr && backend_->capacity().steps_in_flight > 1;
  for (Proposer::Order* const order : orders) {
    Line& line = lines_.at(order->candidate.id);
    const int start = line.computed;
    reach(line, line.known());
    if (line.computed < line.known()) {
      line.computed = start;
      close(order->candidate.id);
      continue;
    }
    works.push_back({.order = order, .line = &line, .start = start});
    runs_ahead = runs_ahead && order->candidate.constraint == nullptr;
  }
  for (const Work& work : works) {
    const int fed = std::min(work.order->size - 1, limits_.context - work.line->known());
    work.order->size = 1 + cache_.extend_by_draft(*work.line, fed, 0);
  }

  std::deque<std::vector<Work*>> in_flight;
  int collected = 0;
  const auto collect = [&] {
    take_tokens(in_flight.front(), collected++);
    in_flight.pop_front();
  };
  for (int index = 0;; ++index) {
    std::vector<Work*> stepping;
    for (int i = 0; i < std::ssize(works); ++i) {
      if (add_draft_step(works[i], index, runs_ahead ? std::optional(i) : std::nullopt)) stepping.push_back(&works[i]);
    }
    if (stepping.empty()) break;
    submit(layer_ != nullptr);
    in_flight.push_back(std::move(stepping));
    if (!runs_ahead || std::ssize(in_flight) == backend_->capacity().steps_in_flight) collect();
  }
  while (!in_flight.empty()) collect();
}

}  // namespace unspool
