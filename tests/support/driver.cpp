#include "support/driver.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "backend/sampling/noise.h"
#include "base/arithmetic.h"
#include "base/fail.h"

namespace unspool::test {
namespace {

/// What is left of a step's capacity.
struct Room {
  int tokens = 0;
  int picks = 0;
  int source_tokens = 0;
};

/// The longest span from `position` that has one phase and fits the room, which it then takes up. It may be empty.
Span next_span(const Script& script, int position, Chunking chunking, Room& room) {
  const bool in_prompt = position < script.prompt_length;
  const int end = in_prompt ? script.prompt_length : static_cast<int>(script.tokens.size());
  const int length = std::min({end - position, in_prompt ? chunking.prefill : chunking.decode, room.tokens});

  Span span = span_at(script, position, 0);
  span.tokens.clear();
  for (int offset = 0; offset < length; ++offset) {
    const std::span picks(std::ranges::lower_bound(script.picks, position + offset, {}, &Pick::offset),
                          std::ranges::upper_bound(script.picks, position + offset, {}, &Pick::offset));
    if (std::ssize(picks) > room.picks) break;
    span.tokens.push_back(script.tokens[position + offset]);
    --room.tokens;
    for (Pick pick : picks) {
      pick.offset = offset;
      span.picks.push_back(pick);
      --room.picks;
    }
  }
  for (const auto& [at, state] : script.snapshots) {
    if (at >= position && at < position + std::ssize(span.tokens)) span.snapshots.push_back({at - position, state});
  }
  return span;
}

/// The window pages of the scripts that have none of their own.
class WindowLender {
 public:
  WindowLender(const Capacity& capacity, std::size_t scripts)
      : capacity_(capacity), free_(page_range(0, capacity.window_pages)), tables_(scripts) {}

  void take_back_passed(std::size_t script, int position) {
    for (int& page : std::span(tables_[script]).first(capacity_.first_window_page(position))) {
      if (page >= 0) free_.push_back(std::exchange(page, -1));
    }
  }

  /// How many tokens from `position` on it has pages for.
  int room(std::size_t script, int position) const {
    return static_cast<int>(tables_[script].size() + free_.size()) * capacity_.page_tokens - position;
  }

  const std::vector<int>& lend(std::size_t script, int end) {
    for (; std::ssize(tables_[script]) * capacity_.page_tokens < end; free_.pop_back()) {
      tables_[script].push_back(free_.back());
    }
    return tables_[script];
  }

 private:
  Capacity capacity_;
  std::vector<int> free_;
  std::vector<std::vector<int>> tables_;
};

void submit_without_passed_pages(Backend& backend, Step step) {
  const Capacity& capacity = backend.capacity();
  for (Span& span : step.spans) {
    const int passed = capacity.window > 0 ? capacity.first_window_page(span.position) : 0;
    std::fill_n(span.window_pages.begin(), std::min<std::size_t>(passed, span.window_pages.size()), -1);
  }
  backend.submit(step);
}

}  // namespace

void join_cache_groups(Script& script, int index, const Capacity& capacity) {
  script.state = capacity.states > 0 ? capacity.states - 1 - index : 0;
  script.window_pages.clear();
  if (capacity.window == 0) return;
  for (const int page : script.pages) script.window_pages.push_back(capacity.window_pages - 1 - page);
}

bool is_long(int length, const Capacity& capacity) {
  return capacity.short_context > 0 && length > capacity.short_context;
}

std::unique_ptr<Backend> make_roomy_backend(const BackendFactory& make, const Program& program,
                                            BackendOptions options) {
  std::unique_ptr<Backend> backend = make(program, options);
  const Capacity capacity = backend->capacity();
  const int needed = options.max_batch * ceil_div(options.context, capacity.page_tokens);
  if (capacity.window == 0 || capacity.window_pages >= needed) return backend;
  backend.reset();
  options.max_batch = ceil_div(needed, ceil_div(capacity.window, capacity.page_tokens) + 1);
  return make(program, options);
}

std::vector<std::vector<Choice>> run_together(Backend& backend, std::span<const Script> scripts, Chunking chunking) {
  std::vector<std::vector<Choice>> choices(scripts.size());
  std::vector<int> positions;
  std::int64_t tokens_left = 0;
  for (const Script& script : scripts) {
    positions.push_back(script.start);
    tokens_left += std::ssize(script.tokens) - script.start;
  }
  WindowLender lender(backend.capacity(), scripts.size());
  while (tokens_left > 0) {
    Step step;
    std::vector<std::size_t> owners;
    Room room{backend.capacity().step_tokens, backend.capacity().step_picks, backend.capacity().step_tokens};
    for (std::size_t i = 0; i < scripts.size(); ++i) {
      const int to_encode = positions[i] == 0 ? static_cast<int>(scripts[i].source.size()) : 0;
      if (to_encode > room.source_tokens) continue;
      const bool borrows = backend.capacity().window > 0 && scripts[i].window_pages.empty();
      Chunking longest = chunking;
      if (borrows) {
        lender.take_back_passed(i, positions[i]);
        const int most = lender.room(i, positions[i]);
        longest = {std::min(chunking.prefill, most), std::min(chunking.decode, most)};
      }
      Span span = next_span(scripts[i], positions[i], longest, room);
      if (span.tokens.empty()) continue;
      if (borrows) span.window_pages = lender.lend(i, positions[i] + static_cast<int>(span.tokens.size()));
      if (to_encode > 0) step.sources.push_back({scripts[i].source, scripts[i].source_pages});
      room.source_tokens -= to_encode;
      positions[i] += static_cast<int>(span.tokens.size());
      tokens_left -= std::ssize(span.tokens);
      owners.insert(owners.end(), span.picks.size(), i);
      step.spans.push_back(std::move(span));
    }
    if (step.spans.empty()) fail("a source, or the picks of one token, do not fit in a step");
    submit_without_passed_pages(backend, std::move(step));
    const std::vector<Choice> answers = backend.collect();
    if (answers.size() != owners.size()) fail("{} picks were answered with {} choices", owners.size(), answers.size());
    for (std::size_t i = 0; i < owners.size(); ++i) choices[owners[i]].push_back(answers[i]);
  }
  return choices;
}

std::vector<Choice> run_alone(Backend& backend, const Script& script, Chunking chunking) {
  return run_together(backend, {&script, 1}, chunking).front();
}

Span span_at(const Script& script, int position, TokenId token) {
  return {.phase = position < script.prompt_length ? Phase::kPrefill : Phase::kDecode,
          .position = position,
          .tokens = {token},
          .pages = script.pages,
          .source_length = static_cast<int>(script.source.size()),
          .source_pages = script.source_pages,
          .window_pages = script.window_pages,
          .state = script.state,
          .is_long = script.is_long};
}

void encode(Backend& backend, const Script& script) {
  if (script.source.empty()) return;
  backend.submit({.sources = {{script.source, script.source_pages}}});
  backend.collect();
}

void prefill(Backend& backend, Script script, int length) {
  script.tokens.resize(length);
  script.prompt_length = std::min(script.prompt_length, length);
  script.picks.clear();
  if (length == 0) encode(backend, script);
  run_alone(backend, script);
}

void run_steps(Backend& backend, int count, int depth, const std::function<Step(int)>& make,
               const std::function<void(int, const std::vector<Choice>&)>& take) {
  for (int submitted = 0, collected = 0; collected < count; ++collected) {
    for (; submitted < std::min(count, collected + depth); ++submitted) {
      submit_without_passed_pages(backend, make(submitted));
    }
    take(collected, backend.collect());
  }
}

std::vector<std::vector<Choice>> generate(Backend& backend, std::span<const Script> scripts,
                                          const Generation& generation) {
  const int count = static_cast<int>(scripts.size());
  std::vector<std::vector<Choice>> choices(count);
  const auto make = [&](int number) {
    Step step;
    for (int i = 0; i < count; ++i) {
      const int position = scripts[i].prompt_length - 1 + number;
      const TokenId token = number == 0            ? scripts[i].tokens[position]
                            : generation.use_slots ? 0
                                                   : choices[i].back().token;
      Span& span = step.spans.emplace_back(span_at(scripts[i], position, token));
      Pick& pick = span.picks.emplace_back(generation.pick(i, position));
      if (generation.use_slots) pick.slot = count - 1 - i;
      if (number > 0) span.first_token_slot = pick.slot;
    }
    return step;
  };
  const auto take = [&](int /*number*/, const std::vector<Choice>& answers) {
    for (int i = 0; i < count; ++i) choices[i].push_back(answers.at(i));
  };
  run_steps(backend, generation.steps, generation.use_slots ? backend.capacity().steps_in_flight : 1, make, take);
  return choices;
}

std::vector<int> page_range(int first, int count) {
  std::vector<int> pages(count);
  std::iota(pages.begin(), pages.end(), first);
  return pages;
}

std::vector<TokenId> random_tokens(int count, int vocabulary, std::uint64_t seed) {
  std::vector<TokenId> tokens(count);
  for (int i = 0; i < count; ++i) tokens[i] = static_cast<TokenId>(random_bits(random_bits(seed, 0), i) % vocabulary);
  return tokens;
}

}  // namespace unspool::test
