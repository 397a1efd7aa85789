#include "backend/checks.h"

#include <cmath>
#include <cstdint>
#include <limits>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "base/arithmetic.h"
#include "base/fail.h"

namespace unspool {
namespace {

constexpr int kLargestInt = std::numeric_limits<int>::max();
constexpr float kLargestFloat = std::numeric_limits<float>::max();

void check_range(std::string_view what, std::int64_t value, std::int64_t lowest, std::int64_t highest) {
  if (value < lowest || value > highest) fail("bad step: {} is {}, outside {} to {}", what, value, lowest, highest);
}

void check_index(std::string_view what, std::int64_t index, std::int64_t count) {
  check_range(what, index, 0, count - 1);
}

void check_indices(std::string_view what, std::span<const int> indices, int count) {
  for (const int index : indices) check_index(what, index, count);
}

void check_number(std::string_view what, float value, float lowest = -kLargestFloat, float highest = kLargestFloat) {
  if (std::isnan(value) || value < lowest || value > highest) fail("bad step: {} is {}", what, value);
}

/// May be -infinity.
void check_log_weight(std::string_view what, float value) {
  check_number(what, value, -std::numeric_limits<float>::infinity());
}

void check_end_tokens(std::span<const TokenId> tokens, int vocabulary) {
  check_range("the count of end tokens", std::ssize(tokens), 0, kMaxEndTokens);
  check_indices("an end token", tokens, vocabulary);
}

void check_rules(const Rules& rules, int vocabulary) {
  check_range("the count of biases", std::ssize(rules.biases), 0, kMaxBiases);
  for (const auto& [token, bias] : rules.biases) {
    check_index("a biased token", token, vocabulary);
    check_log_weight("a bias", bias);
  }
  std::int64_t bad_tokens = 0;
  for (const std::vector<TokenId>& word : rules.bad_words) {
    check_range("a bad word's length", std::ssize(word), 1, kMaxBadWordTokens);
    check_indices("a bad word's token", word, vocabulary);
    bad_tokens += std::ssize(word);
  }
  check_range("the count of bad words' tokens", bad_tokens, 0, kMaxBadWordTokens);
  check_end_tokens(rules.end_tokens, vocabulary);
}

void check_pick(const Pick& pick, const Span& span, const Capacity& capacity, const StepLimits& limits) {
  check_index("a pick's offset", pick.offset, std::ssize(span.tokens));
  check_range("a pick's count of alternatives", pick.alternatives, 0, kMaxAlternatives);
  if (pick.forced) check_index("a forced token", *pick.forced, limits.vocabulary);
  if (pick.slot) check_index("a pick's slot", *pick.slot, capacity.slots);
  check_mask(pick.allowed, limits.vocabulary);
  if (pick.allowed_later && !capacity.takes_late_masks) fail("bad step: this back end takes no late masks");
  check_range("a pick's prompt length", pick.sampling.prompt_length, 0, kLargestInt);
}

void check_pages(std::string_view what, std::span<const int> pages, std::int64_t tokens, const Capacity& capacity) {
  check_range(what, std::ssize(pages), ceil_div<std::int64_t>(tokens, capacity.page_tokens), capacity.pages);
  check_indices("a page", pages, capacity.pages);
}

void check_window_pages(const Span& span, const Capacity& capacity) {
  if (capacity.window == 0) return;
  const int end = ceil_div(span.position + static_cast<int>(span.tokens.size()), capacity.page_tokens);
  check_range("a span's count of window pages", std::ssize(span.window_pages), end, kLargestInt);
  const int first = capacity.first_window_page(span.position);
  check_indices("a window page", std::span(span.window_pages).subspan(first, end - first), capacity.window_pages);
}

void check_span(const Span& span, bool is_beam, const Capacity& capacity, const StepLimits& limits) {
  const std::int64_t length = std::ssize(span.tokens);
  check_range("a span's length", length, 1, limits.context);
  check_range("a span's position", span.position, 0, limits.context - length);
  if (span.first_token_slot) check_index("a span's slot", *span.first_token_slot, capacity.slots);
  check_indices("a token", std::span(span.tokens).subspan(is_beam || span.first_token_slot ? 1 : 0), limits.vocabulary);
  check_pages("a span's count of pages", span.pages, span.position + length, capacity);
  check_window_pages(span, capacity);
  const bool has_encoder = limits.source_vocabulary > 0;
  check_range("a span's source length", span.source_length, has_encoder ? 1 : 0, has_encoder ? limits.context : 0);
  check_pages("a span's count of source pages", span.source_pages, span.source_length, capacity);
  for (const Pick& pick : span.picks) check_pick(pick, span, capacity, limits);
}

void check_states(const Step& step, const Capacity& capacity) {
  std::vector<bool> written(capacity.states);
  const auto claim = [&](int state) {
    check_index("a state", state, capacity.states);
    if (written[state]) fail("bad step: state {} is written twice", state);
    written[state] = true;
  };
  for (const Span& span : step.spans) {
    if (capacity.states > 0) claim(span.state);
    int first_offset = 0;
    for (const Snapshot& snapshot : span.snapshots) {
      check_range("a snapshot's offset", snapshot.offset, first_offset, std::ssize(span.tokens) - 1);
      first_offset = snapshot.offset + 1;
      claim(snapshot.state);
    }
  }
}

void check_copies(std::string_view source, std::string_view target, std::span<const PageCopy> copies, int count) {
  for (const PageCopy& copy : copies) {
    check_index(source, copy.from, count);
    check_index(target, copy.to, count);
  }
}

void check_sources(std::span<const Source> sources, const Capacity& capacity, const StepLimits& limits) {
  check_range("the count of sources", std::ssize(sources), 0, limits.source_vocabulary > 0 ? capacity.slots : 0);
  std::int64_t tokens = 0;
  for (const Source& source : sources) {
    check_range("a source's length", std::ssize(source.tokens), 1, limits.context);
    check_indices("a source's token", source.tokens, limits.source_vocabulary);
    check_pages("a source's count of pages", source.pages, std::ssize(source.tokens), capacity);
    tokens += std::ssize(source.tokens);
  }
  check_range("the count of source tokens", tokens, 0, capacity.step_tokens);
}

void check_seats(const BeamStep& search, int vocabulary) {
  if (search.beams.empty()) return;
  const int seats = search.is_first ? 0 : search.width();
  check_range("a search's count of seated beams", std::ssize(search.beams), seats, seats);
  for (const BeamCandidate& beam : search.beams) {
    check_index("a beam's parent", beam.parent, search.width());
    check_index("a beam's token", beam.token, vocabulary);
    check_log_weight("a beam's score", beam.score);
    if (search.beams[beam.parent].parent != beam.parent) {
      fail("bad step: beam {} is both continued and overwritten", beam.parent);
    }
  }
}

void check_search_spans(const BeamStep& search, std::span<const Span> spans, int page_tokens) {
  const Span& first = spans.front();
  if (search.is_first) {
    if (first.picks.empty() || first.picks.back().offset != std::ssize(first.tokens) - 1) {
      fail("bad step: a search's first span must end with a pick of its last token");
    }
    const std::int64_t full_pages = (first.position + std::ssize(first.tokens)) / page_tokens;
    check_range("a search's count of shared pages", search.shared_pages, full_pages, full_pages);
    return;
  }
  check_range("a search's count of shared pages", search.shared_pages, 0, first.position / page_tokens);
  check_range("a beam's position", first.position, 1, kLargestInt);
  for (const Span& span : spans) {
    if (span.phase != Phase::kDecode || span.tokens.size() != 1 || span.picks.size() != 1) {
      fail("bad step: a beam's span must be a decode of one token with one pick");
    }
    check_range("a beam's position", span.position, first.position, first.position);
  }
}

/// Gives each span's search, or null.
std::vector<const BeamStep*> check_searches(const Step& step, const Capacity& capacity, int vocabulary) {
  std::vector<const BeamStep*> searches(step.spans.size());
  for (const BeamStep& search : step.searches) {
    check_range("a search's width", std::ssize(search.slots), 1, kMaxBeams);
    check_indices("a beam's slot", search.slots, capacity.slots);
    check_range("a search's first span", search.first_span, 0, std::ssize(step.spans) - search.spans());
    check_search_spans(search, std::span(step.spans).subspan(search.first_span, search.spans()), capacity.page_tokens);
    check_seats(search, vocabulary);
    check_end_tokens(search.end_tokens, vocabulary);
    check_number("diversity_rate", search.diversity_rate, 0);
    for (int i = search.first_span; i < search.first_span + search.spans(); ++i) {
      if (std::exchange(searches[i], &search) != nullptr) fail("bad step: two searches hold span {}", i);
    }
  }
  return searches;
}

void check_slot_ownership(const Step& step, std::span<const BeamStep* const> searches, int slots) {
  std::vector<const Span*> writers(slots);
  const auto claim = [&](int slot, const Span& span) {
    if (std::exchange(writers[slot], &span) != nullptr) fail("bad step: two picks write slot {}", slot);
  };
  for (std::size_t i = 0; i < step.spans.size(); ++i) {
    const Span& span = step.spans[i];
    for (const Pick& pick : std::span(span.picks).first(span.picks.size() - (searches[i] != nullptr ? 1 : 0))) {
      if (pick.slot) claim(*pick.slot, span);
    }
  }
  for (const BeamStep& search : step.searches) {
    for (int beam = 0; beam < search.width(); ++beam) {
      claim(search.slots[beam], step.spans[search.first_span + (search.is_first ? 0 : beam)]);
    }
  }
  for (const Span& span : step.spans) {
    if (!span.first_token_slot) continue;
    const Span* writer = writers[*span.first_token_slot];
    if (writer != nullptr && writer != &span) {
      fail("bad step: one span reads slot {} and another writes it", *span.first_token_slot);
    }
  }
}

}  // namespace

void check_mask(const SharedMask& mask, int vocabulary) {
  if (mask) check_range("a mask's count of words", std::ssize(*mask), ceil_div(vocabulary, 32), kLargestInt);
}

void check_options(const BackendOptions& options, const Program& program) {
  if (options.context < 1 || options.context > program.max_context) {
    refuse_param("context", "context must be between 1 and the model's limit of {}, not {}", program.max_context,
                 options.context);
  }
}

StepLimits step_limits(const Program& program, const BackendOptions& options) {
  return {program.vocabulary(),  options.context,        program.has_encoder() ? program.prompt_vocabulary() : 0,
          program.input_width(), program.export_width(), program.only_exports()};
}

void check_step(const Step& step, const Capacity& capacity, const StepLimits& limits) {
  check_copies("a copy's source page", "a copy's target page", step.copies, capacity.pages);
  check_copies("a copy's source window page", "a copy's target window page", step.window_copies, capacity.window_pages);
  check_copies("a copy's source state", "a copy's target state", step.state_copies, capacity.states);
  check_sources(step.sources, capacity, limits);
  check_range("the count of spans", std::ssize(step.spans), 0, capacity.slots);
  const std::vector<const BeamStep*> searches = check_searches(step, capacity, limits.vocabulary);
  std::int64_t tokens = 0;
  std::int64_t picks = 0;
  // A request's picks are neighbours, and share rules that may be long.
  const Rules* checked = nullptr;
  for (std::size_t i = 0; i < step.spans.size(); ++i) {
    const Span& span = step.spans[i];
    check_span(span, searches[i] != nullptr && !searches[i]->is_first, capacity, limits);
    tokens += std::ssize(span.tokens);
    picks += std::ssize(span.picks);
    for (const Pick& pick : span.picks) {
      if (!pick.rules || pick.rules.get() == checked) continue;
      checked = pick.rules.get();
      check_rules(*checked, limits.vocabulary);
    }
  }
  check_range("the count of tokens", tokens, 0, capacity.step_tokens);
  check_range("the count of picks", picks, 0, limits.only_exports ? 0 : capacity.step_picks);
  const std::int64_t inputs = tokens * limits.input_width;
  check_range("the count of inputs", std::ssize(step.inputs), inputs, inputs);
  const std::int64_t outputs = step.outputs.empty() ? 0 : tokens * limits.export_width;
  check_range("the count of outputs", std::ssize(step.outputs), outputs, outputs);
  check_slot_ownership(step, searches, capacity.slots);
  check_states(step, capacity);
}

}  // namespace unspool
