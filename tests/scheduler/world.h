#pragma once

// Plays the engine and the back end around a scheduler, and checks every step that it makes.

#include "scheduler/scheduler.h"

#include <gtest/gtest.h>
#include <rapidcheck.h>

#include <deque>
#include <map>
#include <random>
#include <set>

#include "base/arithmetic.h"
#include "scheduler/group_memory.h"

namespace unspool {

using Tokens = std::vector<TokenId>;

/// Stands for a key and a value: it depends on every token so far, and on the phase of each.
inline std::uint32_t mix(std::uint32_t before, TokenId token, bool is_decode) {
  return (before ^ (token * 2U + (is_decode ? 1 : 0))) * 2654435761U + 1;
}

inline std::uint32_t state_of(std::span<const TokenId> tokens, std::size_t prompt_length) {
  std::uint32_t state = 0;
  for (std::size_t i = 0; i < tokens.size(); ++i) state = mix(state, tokens[i], i >= prompt_length);
  return state;
}

inline TokenId next_token(std::uint32_t state, int choice) { return static_cast<TokenId>((state >> 8) + choice) % 40; }

constexpr TokenId kEndToken = 0;

/// Drives a scheduler against a model of a device, and checks each step against what the tokens alone imply.
class World {
 public:
  World(const Scheduler::Limits& limits, std::size_t steps_in_flight, std::uint32_t seed)
      : limits_(limits),
        steps_in_flight_(steps_in_flight),
        scheduler_(limits),
        cache_(static_cast<std::size_t>(limits.pages) * limits.page_tokens),
        memory_(limits),
        slots_(limits.slots),
        random_(seed) {}

  void add(const Scheduler::Admission& admission, bool runs_ahead = true) {
    const int length = static_cast<int>(admission.prompt.size());
    live_[scheduler_.add(admission)] = {.tokens = admission.prompt,
                                        .prompt_length = length,
                                        .max_length = admission.max_length,
                                        .next_scored = admission.score_prompt ? 1 : length,
                                        .source_length = admission.source_length,
                                        .source = static_cast<std::uint32_t>(++sources_),
                                        .beams = admission.beams,
                                        .chooses = admission.chooses,
                                        .runs_ahead = runs_ahead,
                                        .party = admission.party,
                                        .scope = admission.cache_scope};
  }

  void cancel(std::size_t index) {
    if (live_.empty()) return;
    const auto victim = std::next(live_.begin(), static_cast<int>(index % live_.size()));
    scheduler_.release(victim->first);
    live_.erase(victim);
  }

  void turn() {
    const std::vector<Scheduler::Draft> drafts = make_drafts();
    const Scheduler::Batch& batch = scheduler_.plan(drafts);
    const bool submitted = !batch.chunks.empty();
    RC_ASSERT(submitted || batch.sources.empty());
    RC_ASSERT(submitted || !in_flight_.empty() || live_.empty());
    if (submitted) in_flight_.push_back(run(batch));
    if (in_flight_.empty() || (submitted && in_flight_.size() < steps_in_flight_)) return;
    for (const Outcome& outcome : in_flight_.front()) {
      if (live_.contains(outcome.sequence)) answer(outcome);
    }
    in_flight_.pop_front();
  }

  /// Gives the count of turns.
  int drain() {
    int turns = 0;
    for (; !live_.empty(); ++turns) {
      RC_ASSERT(turns < 100000);
      turn();
    }
    RC_ASSERT(scheduler_.free_room() == (CacheRoom{limits_.pages, limits_.window_pages, limits_.states}));
    return turns;
  }

  /// No sequence then has drafts, or ends before its max_length.
  void run_plainly() { is_plain_ = true; }

  bool is_done(PartyId party) const {
    return std::ranges::none_of(live_, [&](const auto& entry) { return entry.second.party == party; });
  }

  const Scheduler& scheduler() const { return scheduler_; }
  const GroupMemory& memory() const { return memory_; }
  int generated() const { return generated_; }
  int long_replays() const { return long_replays_; }
  int copies() const { return copies_; }
  int runs_ahead() const { return runs_ahead_; }
  int group_steps() const { return group_steps_; }
  int group_replays() const { return group_replays_; }
  int reused() const { return reused_; }
  int accepted() const { return accepted_; }
  int rejected() const { return rejected_; }

 private:
  struct Truth {
    Tokens tokens;
    int prompt_length = 0;
    int max_length = 0;
    int next_scored = 0;
    int choice = 0;
    int source_length = 0;
    /// What each cell of its source holds.
    std::uint32_t source = 0;
    int beams = 1;
    bool chooses = true;
    bool runs_ahead = true;
    PartyId party = 0;
    std::string scope;
    int open_steps = 0;
    int reused = 0;
    /// For a group: where its last chunk ended, and its slots.
    int computed = 0;
    std::vector<int> slots;
  };

  struct Outcome {
    SequenceId sequence = 0;
    int first_scored = 0;
    /// The state from which each scored token was predicted.
    std::vector<std::uint32_t> scores;
    int choices = 0;
    std::uint32_t last_state = 0;
    bool ends_prompt = false;
    /// Of the token that its choices are for.
    int position = 0;
    Tokens draft;
    /// The state after each token of the draft.
    std::vector<std::uint32_t> draft_states;
  };

  // For any sequence in any state, and mostly right.
  std::vector<Scheduler::Draft> make_drafts() {
    std::vector<Scheduler::Draft> drafts;
    for (const auto& [id, truth] : live_) {
      if (is_plain_ || random_() % 3 > 0) continue;
      Tokens& tokens = drafts.emplace_back(Scheduler::Draft{.sequence = id}).tokens;
      std::uint32_t state = state_of(truth.tokens, truth.prompt_length);
      for (auto left = random_() % 8; left > 0; --left) {
        tokens.push_back(next_token(state, truth.choice + (random_() % 4 == 0 ? 1 : 0)));
        state = mix(state, tokens.back(), true);
      }
    }
    return drafts;
  }

  /// Returns the state from which the next token is chosen. An end token is left to that choice.
  std::uint32_t keep_draft(const Outcome& outcome, Truth& truth) {
    std::uint32_t state = outcome.last_state;
    if (outcome.draft.empty()) return state;
    int kept = 0;
    for (const TokenId token : outcome.draft) {
      if (token == kEndToken || token != next_token(state, truth.choice)) break;
      truth.tokens.push_back(token);
      state = outcome.draft_states[kept++];
    }
    scheduler_.keep_draft(outcome.sequence, std::span(outcome.draft).first(kept));
    accepted_ += kept;
    rejected_ += static_cast<int>(outcome.draft.size()) - kept;
    return state;
  }

  /// Stands for a search's state in its slots.
  static TokenId mark_of(SequenceId group) { return -1 - static_cast<TokenId>(group); }

  std::uint32_t& cell(int page, int position) {
    return cache_.at(page * limits_.page_tokens + position % limits_.page_tokens);
  }

  std::uint32_t& cell(std::span<const int> pages, int position) {
    RC_ASSERT(position / limits_.page_tokens < std::ssize(pages));
    return cell(pages[position / limits_.page_tokens], position);
  }

  // A group computes each position in turn and keeps its slots, or else starts again from its prompt.
  void follow_group(const Scheduler::Chunk& chunk, Truth& truth) {
    RC_ASSERT(!chunk.is_decode || chunk.position == truth.computed);
    if (!chunk.is_decode && truth.computed >= truth.prompt_length) ++group_replays_;
    truth.computed = chunk.position + std::max(1, static_cast<int>(chunk.tokens.size()));
    std::vector<int> slots;
    for (const Scheduler::Beam& beam : chunk.beams) slots.push_back(beam.slot);
    if (!chunk.is_decode) truth.slots = slots;
    RC_ASSERT(slots == truth.slots && std::ssize(slots) == truth.beams);
  }

  // Every beam sees the prompt's full pages, and all that it wrote to its own.
  Outcome run_beams(const Scheduler::Chunk& chunk, const Truth& truth) {
    RC_ASSERT(chunk.choices == truth.beams && chunk.position + 1 < truth.max_length);
    const int shared = truth.prompt_length / limits_.page_tokens * limits_.page_tokens;
    if (chunk.position == truth.prompt_length) memory_.spread_first_beam(chunk);
    for (const Scheduler::Beam& beam : chunk.beams) {
      const auto mark = [&](int position) { return mix(truth.source, beam.slot * 100 + position, true); };
      for (int i = 0; i < shared; ++i) {
        RC_ASSERT(cell(beam.pages, i) == state_of(std::span(truth.tokens).first(i + 1), truth.prompt_length));
      }
      for (int i = truth.prompt_length; i < chunk.position; ++i) RC_ASSERT(cell(beam.pages, i) == mark(i));
      cell(beam.pages, chunk.position) = mark(chunk.position);
      memory_.run(chunk, beam, chunk.position + 1, truth.scope, [&](int i) {
        return i < truth.prompt_length ? state_of(std::span(truth.tokens).first(i + 1), truth.prompt_length) : mark(i);
      });
    }
    for (const Scheduler::Beam& beam : chunk.beams) RC_ASSERT(slots_.at(beam.slot) == mark_of(chunk.sequence));
    ++group_steps_;
    return {.sequence = chunk.sequence, .choices = chunk.choices, .position = chunk.position + 1};
  }

  bool ends(TokenId token) const { return !is_plain_ && token == kEndToken; }

  void answer_group(SequenceId group, int position) {
    Truth& truth = live_.at(group);
    if (position < std::ssize(truth.tokens)) return scheduler_.go_on(group);
    RC_ASSERT(position == std::ssize(truth.tokens));
    truth.tokens.push_back(next_token(truth.source << 8, static_cast<int>(truth.tokens.size())));
    if (!ends(truth.tokens.back()) && std::ssize(truth.tokens) < truth.max_length) {
      scheduler_.go_on(group);
    } else {
      scheduler_.release(group);
      live_.erase(group);
    }
  }

  // Not even with the values that it holds already.
  void check_no_shared_page_is_written(const Scheduler::Batch& batch) const {
    std::multiset<int> listed;
    std::vector<int> written;
    for (const Scheduler::Chunk& chunk : batch.chunks) {
      const int last = chunk.position + std::max(1, static_cast<int>(chunk.tokens.size() + chunk.draft.size())) - 1;
      for (const Scheduler::Beam& beam : chunk.is_decode ? chunk.beams : chunk.beams.first(1)) {
        listed.insert(beam.pages.begin(), beam.pages.end());
        for (int i = chunk.position; i <= last; ++i) written.push_back(beam.pages.at(i / limits_.page_tokens));
      }
    }
    for (const int page : written) RC_ASSERT(listed.count(page) == 1U);
  }

  void follow(const Scheduler::Chunk& chunk, Truth& truth) {
    RC_ASSERT(truth.runs_ahead || truth.open_steps == 0);
    if (chunk.choices > 0) ++truth.open_steps;
    if (chunk.choices > 0 && !truth.runs_ahead) scheduler_.hold(chunk.sequence);
    truth.reused += chunk.reused;
    reused_ += chunk.reused;
    RC_ASSERT(truth.reused < truth.prompt_length);
    RC_ASSERT(truth.reused == 0 || (limits_.prefix_cache && truth.source_length == 0));
    const int end = chunk.position + std::max(1, static_cast<int>(chunk.tokens.size() + chunk.draft.size()));
    const int length = std::max(end, static_cast<int>(truth.tokens.size()));
    RC_ASSERT(chunk.is_long == (limits_.short_context > 0 && length > limits_.short_context));
    if (chunk.is_long && !chunk.is_decode && truth.prompt_length <= limits_.short_context) ++long_replays_;
    if (truth.beams > 1) follow_group(chunk, truth);
  }

  std::vector<Outcome> run(const Scheduler::Batch& batch) {
    check_no_shared_page_is_written(batch);
    memory_.begin(batch);
    for (const KvCache::Copy& copy : batch.copies.pages) {
      for (int i = 0; i < limits_.page_tokens; ++i) cell(copy.to, i) = cell(copy.from, i);
      ++copies_;
    }
    int source_tokens = 0;
    for (const Scheduler::Source& source : batch.sources) {
      const Truth& truth = live_.at(source.sequence);
      for (int i = 0; i < truth.source_length; ++i) cell(source.pages, i) = truth.source;
      source_tokens += truth.source_length;
    }
    RC_ASSERT(source_tokens <= limits_.step_tokens && std::ssize(batch.chunks) <= limits_.sequences);
    std::vector<Outcome> outcomes;
    std::set<int> slots;
    int tokens = 0;
    int picks = 0;
    int lanes = 0;
    for (const Scheduler::Chunk& chunk : batch.chunks) {
      Truth& truth = live_.at(chunk.sequence);
      for (const Scheduler::Beam& beam : chunk.beams) {
        if (beam.slot != Scheduler::kNoSlot || truth.beams > 1)
          RC_ASSERT(beam.slot >= 0 && slots.insert(beam.slot).second);
      }
      lanes += chunk.is_decode ? truth.beams : 1;
      for (int i = 0; i < truth.source_length; ++i) RC_ASSERT(cell(chunk.source_pages, i) == truth.source);
      tokens += static_cast<int>(chunk.tokens.empty() ? chunk.beams.size() : chunk.tokens.size());
      tokens += static_cast<int>(chunk.draft.size());
      picks += chunk.scored + chunk.choices + static_cast<int>(chunk.draft.size());
      follow(chunk, truth);
      outcomes.push_back(truth.beams > 1 && chunk.is_decode ? run_beams(chunk, truth) : run(chunk));
    }
    RC_ASSERT(tokens <= limits_.step_tokens && picks <= limits_.step_picks);
    RC_ASSERT(lanes <= limits_.slots && std::ssize(batch.sources) <= limits_.slots);
    return outcomes;
  }

  Outcome run(const Scheduler::Chunk& chunk) {
    const Truth& truth = live_.at(chunk.sequence);
    const Scheduler::Beam& beam = chunk.beams.front();
    Tokens tokens(chunk.tokens.begin(), chunk.tokens.end());
    if (tokens.empty()) {
      tokens.push_back(slots_.at(beam.slot));
      ++runs_ahead_;
    }
    const int end = chunk.position + static_cast<int>(tokens.size());
    RC_ASSERT(end + std::ssize(chunk.draft) < truth.max_length);
    const auto at = [&](int position) -> std::uint32_t& { return cell(beam.pages, position); };

    // Attention reads the whole history, so all of it must have survived the other sequences.
    std::uint32_t state = 0;
    for (int i = 0; i < std::min<int>(chunk.position, static_cast<int>(truth.tokens.size())); ++i) {
      state = mix(state, truth.tokens[i], i >= truth.prompt_length);
      RC_ASSERT(at(i) == state);
    }
    for (int i = chunk.position; i < end; ++i)
      at(i) = mix(i > 0 ? at(i - 1) : 0, tokens[i - chunk.position], chunk.is_decode);

    Outcome outcome{.sequence = chunk.sequence,
                    .first_scored = chunk.first_scored,
                    .choices = chunk.choices,
                    .last_state = at(end - 1),
                    .ends_prompt = end == truth.prompt_length,
                    .position = end};
    for (int i = chunk.first_scored; i < chunk.first_scored + chunk.scored; ++i) {
      RC_ASSERT(i > chunk.position && i <= end);
      outcome.scores.push_back(at(i - 1));
    }
    int position = end;
    for (const TokenId token : chunk.draft) {
      at(position) = mix(at(position - 1), token, true);
      outcome.draft.push_back(token);
      outcome.draft_states.push_back(at(position++));
    }
    memory_.run(chunk, beam, position, truth.scope, at);
    if (truth.beams > 1) {
      for (const Scheduler::Beam& each : chunk.beams) slots_.at(each.slot) = mark_of(chunk.sequence);
    } else if (chunk.choices == 1 && chunk.draft.empty() && beam.slot != Scheduler::kNoSlot) {
      slots_.at(beam.slot) = next_token(outcome.last_state, truth.choice);
    }
    return outcome;
  }

  void answer(const Outcome& outcome) {
    Truth truth = live_.at(outcome.sequence);
    if (!outcome.scores.empty()) RC_ASSERT(outcome.first_scored == truth.next_scored);
    for (const std::uint32_t score : outcome.scores) {
      RC_ASSERT(score == state_of(std::span(truth.tokens).first(truth.next_scored++), truth.prompt_length));
    }
    if (outcome.choices > 0) --truth.open_steps;
    live_[outcome.sequence] = truth;
    if (outcome.choices == 0) {
      if (truth.chooses ? truth.next_scored < truth.max_length : !outcome.ends_prompt) return;
      scheduler_.release(outcome.sequence);
      live_.erase(outcome.sequence);
      return;
    }

    RC_ASSERT(truth.chooses && truth.next_scored == truth.prompt_length);
    if (truth.beams > 1) {
      answer_group(outcome.sequence, outcome.position);
      return;
    }
    const std::uint32_t state = keep_draft(outcome, truth);
    RC_ASSERT(state == state_of(truth.tokens, truth.prompt_length));
    generated_ += outcome.choices;
    std::vector<Scheduler::Move> moves;
    std::vector<Truth> children;
    for (int i = 0; i < outcome.choices; ++i) {
      Truth child = truth;
      child.choice += i;
      child.tokens.push_back(next_token(state, child.choice));
      if (ends(child.tokens.back()) || std::ssize(child.tokens) == child.max_length) continue;
      moves.push_back({outcome.sequence, child.tokens.back()});
      children.push_back(child);
    }
    live_.erase(outcome.sequence);
    const std::vector<SequenceId> ids = scheduler_.advance({&outcome.sequence, 1}, moves);
    for (std::size_t i = 0; i < ids.size(); ++i) RC_ASSERT(live_.emplace(ids[i], children[i]).second);
  }

  Scheduler::Limits limits_;
  std::size_t steps_in_flight_;
  Scheduler scheduler_;
  std::vector<std::uint32_t> cache_;
  GroupMemory memory_;
  Tokens slots_;
  std::mt19937 random_;
  std::map<SequenceId, Truth> live_;
  std::deque<std::vector<Outcome>> in_flight_;
  int generated_ = 0;
  int long_replays_ = 0;
  int copies_ = 0;
  int runs_ahead_ = 0;
  int group_steps_ = 0;
  int group_replays_ = 0;
  bool is_plain_ = false;
  int reused_ = 0;
  int sources_ = 0;
  int accepted_ = 0;
  int rejected_ = 0;
};

}  // namespace unspool
