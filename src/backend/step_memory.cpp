#include "backend/step_memory.h"

#include <algorithm>
#include <cstddef>
#include <iterator>

#include "backend/sampling/beams.h"
#include "backend/sampling/row_rules.h"

namespace unspool {

const Step& StepMemory::begin(const Step& step) {
  const auto reads_slot = [](const Span& span) { return span.first_token_slot.has_value(); };
  const bool is_plain = step.searches.empty() && std::ranges::none_of(step.spans, reads_slot);
  if (!is_plain) {
    plain_ = step;
    for (Span& span : plain_.spans) {
      if (span.first_token_slot) span.tokens.front() = slots_[*span.first_token_slot].next.token;
      span.first_token_slot.reset();
    }
    for (const BeamStep& search : plain_.searches) {
      if (!search.is_first) continue_lanes(search);
    }
  }
  const Step& plain = is_plain ? step : plain_;
  record_tokens(plain);
  pose_questions(plain);
  return plain;
}

void StepMemory::continue_lanes(const BeamStep& search) {
  const std::span<Span> spans = std::span(plain_.spans).subspan(search.first_span, search.width());
  const int last_page = spans.front().position / page_tokens_;
  const bool unfinished = spans.front().position % page_tokens_ != 0;
  for (int lane = 0; lane < search.width(); ++lane) {
    BeamCandidate& beam = slots_[search.slots[lane]].next;
    if (!search.lanes.empty()) beam = search.lanes[lane];
    // Only a search that skipped its first step can find a wider one's parent in its slot.
    if (beam.parent >= search.width()) beam.parent = lane;

    Span& span = spans[lane];
    span.tokens.front() = beam.token;
    const std::vector<int>& inherited = slots_[search.slots[beam.parent]].pages;
    for (int i = search.shared_pages; i < std::min<int>(last_page, std::ssize(inherited)); ++i) {
      span.pages[i] = inherited[i];
    }
    if (unfinished && beam.parent != lane) {
      plain_.copies.push_back({spans[beam.parent].pages[last_page], span.pages[last_page]});
    }
  }
  for (int lane = 0; lane < search.width(); ++lane) slots_[search.slots[lane]].pages = spans[lane].pages;
}

std::span<TokenId> StepMemory::tokens_in(int page) {
  const std::size_t first = static_cast<std::size_t>(page) * page_tokens_;
  if (cached_tokens_.size() <= first) cached_tokens_.resize(first + page_tokens_);
  return std::span(cached_tokens_).subspan(first, page_tokens_);
}

void StepMemory::record_tokens(const Step& step) {
  for (const PageCopy& copy : step.copies) {
    if (copy.from == copy.to) continue;
    // Growing for the second page would move the first.
    tokens_in(std::max(copy.from, copy.to));
    std::ranges::copy(tokens_in(copy.from), tokens_in(copy.to).begin());
  }
  for (const Span& span : step.spans) {
    int position = span.position;
    for (const TokenId token : span.tokens) {
      tokens_in(span.pages[position / page_tokens_])[position % page_tokens_] = token;
      ++position;
    }
  }
}

void StepMemory::pose_questions(const Step& step) {
  questions_.clear();
  histories_.resize(std::max(histories_.size(), step.spans.size()));
  std::vector<std::size_t> last_questions;
  for (std::size_t i = 0; i < step.spans.size(); ++i) {
    const Span& span = step.spans[i];
    std::vector<TokenId>& history = histories_[i];
    history.clear();
    if (std::ranges::any_of(span.picks, needs_history)) {
      for (std::size_t page = 0; history.size() < span.position + span.tokens.size(); ++page) {
        const std::span<const TokenId> tokens = tokens_in(span.pages[page]);
        history.insert(history.end(), tokens.begin(), tokens.end());
      }
    }
    for (const Pick& pick : span.picks) {
      questions_.push_back(
          {&pick, std::span(history).first(needs_history(pick) ? span.position + pick.offset + 1 : 0)});
    }
    if (!step.searches.empty()) last_questions.push_back(questions_.size() - 1);
  }
  for (const BeamStep& search : step.searches) {
    for (int lane = 0; lane < search.spans(); ++lane) {
      Question& question = questions_[last_questions[search.first_span + lane]];
      question.search = &search;
      question.lane = lane;
      question.score = search.is_first ? 0 : slots_[search.slots[lane]].next.score;
    }
  }
}

void StepMemory::finish(std::span<Choice> choices) {
  for (std::size_t i = 0; i < questions_.size(); ++i) {
    const Question& question = questions_[i];
    if (question.search == nullptr) {
      if (question.pick->slot) slots_[*question.pick->slot].next = {.token = choices[i].token};
    } else if (question.lane == 0) {
      finish_search(*question.search, choices.subspan(i, question.search->spans()));
    }
  }
}

void StepMemory::finish_search(const BeamStep& search, std::span<Choice> choices) {
  std::vector<BeamCandidate> children;
  for (Choice& choice : choices) {
    std::ranges::copy(choice.candidates, std::back_inserter(children));
    choice.candidates.clear();
  }
  choices.front().candidates = rank_candidates(children, search);
  const std::vector<BeamCandidate> lanes = seat_next_beams(choices.front().candidates, search);
  for (int lane = 0; lane < search.width(); ++lane) slots_[search.slots[lane]].next = lanes[lane];
}

}  // namespace unspool
