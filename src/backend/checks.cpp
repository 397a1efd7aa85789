#include "backend/checks.h"

#include <cmath>
#include <cstdint>
#include <limits>
#include <string_view>
#include <vector>

#include "base/arithmetic.h"
#include "base/fail.h"

namespace unspool {
namespace {

void check_range(std::string_view what, std::int64_t value, std::int64_t lowest, std::int64_t highest) {
  if (value < lowest || value > highest) fail("bad step: {} is {}, outside {} to {}", what, value, lowest, highest);
}

void check_index(std::string_view what, std::int64_t index, std::int64_t count) {
  check_range(what, index, 0, count - 1);
}

void check_pick(const Pick& pick, const Span& span, const Capacity& capacity, const StepLimits& limits) {
  check_index("a pick's offset", pick.offset, std::ssize(span.tokens));
  check_range("a pick's count of alternatives", pick.alternatives, 0, kMaxAlternatives);
  if (pick.forced) check_index("a forced token", *pick.forced, limits.vocabulary);
  if (pick.slot) check_index("a pick's slot", *pick.slot, capacity.slots);

  const Sampling& sampling = pick.sampling;
  check_range("top_k", sampling.top_k, 0, std::numeric_limits<int>::max());
  if (!std::isfinite(sampling.temperature) || sampling.temperature < 0) {
    fail("bad step: temperature is {}", sampling.temperature);
  }
  if (!std::isfinite(sampling.top_p) || sampling.top_p < 0 || sampling.top_p > 1) {
    fail("bad step: top_p is {}", sampling.top_p);
  }
}

void check_span(const Span& span, const Capacity& capacity, const StepLimits& limits) {
  const std::int64_t length = std::ssize(span.tokens);
  check_range("a span's length", length, 1, limits.context);
  check_range("a span's position", span.position, 0, limits.context - length);
  if (span.first_token_slot) check_index("a span's slot", *span.first_token_slot, capacity.slots);
  for (std::int64_t i = span.first_token_slot ? 1 : 0; i < length; ++i) {
    check_index("a token", span.tokens[i], limits.vocabulary);
  }
  check_range("a span's count of pages", std::ssize(span.pages),
              ceil_div<std::int64_t>(span.position + length, capacity.page_tokens), capacity.pages);
  for (const int page : span.pages) check_index("a page", page, capacity.pages);
  for (const Pick& pick : span.picks) check_pick(pick, span, capacity, limits);
}

void check_slot_ownership(const Step& step, int slots) {
  std::vector<const Span*> writers(slots);
  for (const Span& span : step.spans) {
    for (const Pick& pick : span.picks) {
      if (!pick.slot) continue;
      if (writers[*pick.slot] != nullptr) fail("bad step: two picks write slot {}", *pick.slot);
      writers[*pick.slot] = &span;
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

void check_options(const BackendOptions& options, const Program& program) {
  if (options.context < 1 || options.context > program.max_context) {
    refuse_param("context", "context must be between 1 and the model's limit of {}, not {}", program.max_context,
                 options.context);
  }
  const auto at_least = [](const char* name, int value, int lowest) {
    if (value < lowest) refuse_param(name, "{} must be at least {}, not {}", name, lowest, value);
  };
  at_least("max_batch", options.max_batch, 1);
  at_least("choosable_tokens", options.choosable_tokens, 0);
  at_least("threads", options.threads, 0);
  at_least("step_tokens", options.step_tokens, 0);
}

void check_step(const Step& step, const Capacity& capacity, const StepLimits& limits) {
  for (const PageCopy& copy : step.copies) {
    check_index("a copy's source page", copy.from, capacity.pages);
    check_index("a copy's target page", copy.to, capacity.pages);
  }
  check_range("the count of spans", std::ssize(step.spans), 0, capacity.slots);
  std::int64_t tokens = 0;
  std::int64_t picks = 0;
  for (const Span& span : step.spans) {
    check_span(span, capacity, limits);
    tokens += std::ssize(span.tokens);
    picks += std::ssize(span.picks);
  }
  check_range("the count of tokens", tokens, 0, capacity.step_tokens);
  check_range("the count of picks", picks, 0, capacity.step_picks);
  check_slot_ownership(step, capacity.slots);
}

}  // namespace unspool
