#include "engine/step_writer.h"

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

void write_copies(std::span<const KvCache::Copy> copies, std::vector<PageCopy>& written) {
  written.clear();
  for (const KvCache::Copy& copy : copies) written.push_back({.from = copy.from, .to = copy.to});
}

}  // namespace

void StepWriter::start(const KvCache::Copies& copies) {
  write_copies(copies.pages, step_.copies);
  write_copies(copies.window_pages, step_.window_copies);
  write_copies(copies.states, step_.state_copies);
  step_.sources.clear();
  spans_ = 0;
  searches_ = 0;
}

void StepWriter::add_source(const Scheduler::Source& source, const Job& job) {
  step_.sources.push_back({.tokens = job.settings().source, .pages = {source.pages.begin(), source.pages.end()}});
}

void StepWriter::add_chunk(const Scheduler::Chunk& chunk, Job& job, int choice) {
  if (chunk.beams.size() > 1 && chunk.choices > 0) add_search(chunk, job);
  for (const Scheduler::Beam& beam : chunk.is_decode ? chunk.beams : chunk.beams.first(1)) {
    add_span(chunk, beam, job, choice);
  }
}

const Step& StepWriter::finish(std::span<float> outputs) {
  step_.outputs = outputs;
  step_.spans.resize(spans_);
  step_.searches.resize(searches_);
  return step_;
}

void StepWriter::set_masks(std::span<const SharedMask> masks) {
  auto next = masks.begin();
  for (Span& span : step_.spans) {
    for (Pick& pick : span.picks) {
      if (std::exchange(pick.allowed_later, false)) pick.allowed = *next++;
    }
  }
}

void StepWriter::add_span(const Scheduler::Chunk& chunk, const Scheduler::Beam& beam, Job& job, int choice) {
  const Settings& settings = job.settings();
  Span& span = reuse(step_.spans, spans_);
  // After an encoder, the decoder's start token counts as decode, whose pass a GPU replays from a CUDA graph.
  span.phase = chunk.is_decode || !settings.source.empty() ? Phase::kDecode : Phase::kPrefill;
  span.position = chunk.position;
  span.tokens.assign(chunk.tokens.begin(), chunk.tokens.end());
  span.first_token_slot.reset();
  if (chunk.tokens.empty()) {
    span.tokens.push_back(0);
    if (!settings.beams) span.first_token_slot = beam.slot;
  }
  span.pages = beam.pages;
  span.window_pages = beam.window_pages;
  span.state = beam.state;
  span.snapshots.clear();
  for (const auto& [length, state] : chunk.snapshots) {
    span.snapshots.push_back({.offset = length - 1 - chunk.position, .state = state});
  }
  span.is_long = chunk.is_long;
  span.source_length = settings.source_length();
  span.source_pages.assign(chunk.source_pages.begin(), chunk.source_pages.end());

  const int count = static_cast<int>(span.tokens.size());
  span.picks.clear();
  for (int position = chunk.first_scored; position < chunk.first_scored + chunk.scored; ++position) {
    span.picks.emplace_back(settings.score(position)).offset = position - 1 - chunk.position;
  }
  const int choices = settings.beams ? std::min(chunk.choices, 1) : chunk.choices;
  for (int i = 0; i < choices; ++i) {
    Pick& pick = span.picks.emplace_back(job.pick(choice + i, chunk.position + count));
    pick.offset = count - 1;
    if (choices == 1 && !settings.beams && chunk.draft.empty() && beam.slot != Scheduler::kNoSlot)
      pick.slot = beam.slot;
  }
  for (const TokenId token : chunk.draft) {
    const int offset = static_cast<int>(span.tokens.size());
    span.tokens.push_back(token);
    span.picks.emplace_back(job.pick(choice, chunk.position + offset + 1)).offset = offset;
  }
}

void StepWriter::add_search(const Scheduler::Chunk& chunk, const Job& job) {
  const Settings& settings = job.settings();
  const BeamSettings& beams = job.search().settings();
  BeamStep& search = reuse(step_.searches, searches_);
  search.first_span = spans_;
  search.is_first = !chunk.is_decode;
  search.slots.clear();
  for (const Scheduler::Beam& beam : chunk.beams) search.slots.push_back(beam.slot);
  search.shared_pages = settings.prompt_length() / page_tokens_;
  search.beams.clear();
  if (!settings.stop.empty() && chunk.is_decode) {
    search.beams = job.search().beams_after(chunk.position + 1 - settings.prompt_length());
  }
  search.end_tokens = settings.end_tokens;
  search.diversity_rate = beams.diversity_rate;
  search.renormalize = beams.renormalize;
}

}  // namespace unspool
