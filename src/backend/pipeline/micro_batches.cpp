#include "backend/pipeline/micro_batches.h"

#include <algorithm>

#include "base/arithmetic.h"

namespace unspool {
namespace {

int length_of(const Span& span) { return static_cast<int>(span.tokens.size()); }

/// How many of a span's first tokens may go into earlier batches than the rest.
int most_split_off(const Span& span) {
  int most = span.phase == Phase::kPrefill ? length_of(span) - 1 : 0;
  for (const Pick& pick : span.picks) most = std::min(most, pick.offset);
  return most;
}

Span part_of(Span span, const SpanRange& range) {
  if (range.end < length_of(span)) span.picks.clear();
  span.tokens = std::vector(span.tokens.begin() + range.begin, span.tokens.begin() + range.end);
  span.position += range.begin;
  if (range.begin > 0) span.first_token_slot.reset();
  std::erase_if(span.snapshots, [&](const Snapshot& snapshot) {
    return snapshot.offset < range.begin || snapshot.offset >= range.end;
  });
  for (Snapshot& snapshot : span.snapshots) snapshot.offset -= range.begin;
  for (Pick& pick : span.picks) pick.offset -= range.begin;
  return span;
}

}  // namespace

std::vector<MicroBatch> cut_into_micro_batches(const Step& step, int least_rows) {
  int rows = 0;
  for (const Span& span : step.spans) rows += length_of(span);
  const int wanted = ceil_div(rows, std::max(1, rows / least_rows));
  std::vector<bool> follows_in_search(step.spans.size());
  for (const BeamStep& search : step.searches) {
    std::fill_n(follows_in_search.begin() + search.first_span + 1, search.spans() - 1, true);
  }

  std::vector<MicroBatch> batches(1);
  for (int index = 0, done = 0; index < std::ssize(step.spans); ++index) {
    const Span& span = step.spans[index];
    for (int begin = 0; begin < length_of(span);) {
      if (batches.back().rows >= wanted && !follows_in_search[index]) batches.push_back({.first_row = done});
      MicroBatch& batch = batches.back();
      const int full_at = begin + wanted - batch.rows;
      const int end = full_at > begin && full_at <= most_split_off(span) ? full_at : length_of(span);
      batch.ranges.push_back({index, begin, end});
      batch.rows += end - begin;
      done += end - begin;
      begin = end;
    }
  }
  return batches;
}

Step step_of(const Step& whole, const MicroBatch& batch) {
  Step step;
  if (batch.first_row == 0) {
    step = {.copies = whole.copies, .window_copies = whole.window_copies, .state_copies = whole.state_copies};
  }
  for (const SpanRange& range : batch.ranges) {
    const Span& span = whole.spans[range.span];
    const auto search = std::ranges::find(whole.searches, range.span, &BeamStep::first_span);
    if (search != whole.searches.end() && range.end == length_of(span)) {
      step.searches.emplace_back(*search).first_span = static_cast<int>(step.spans.size());
    }
    step.spans.push_back(part_of(span, range));
  }
  return step;
}

}  // namespace unspool
