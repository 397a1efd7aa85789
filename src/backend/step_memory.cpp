#include "backend/step_memory.h"

#include <algorithm>
#include <cstddef>
#include <iterator>

#include "backend/sampling/beams.h"
#include "backend/sampling/row_rules.h"

namespace unspool {

const Step& StepMemory::begin(const Step& step) {
  step_ = &slots_.resolve(step);
  record_tokens(*step_);
  list_tasks(*step_);
  return *step_;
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

void StepMemory::list_tasks(const Step& step) {
  tasks_.clear();
  histories_.resize(std::max(histories_.size(), step.spans.size()));
  std::vector<std::size_t> last_tasks;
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
      tasks_.push_back({&pick, std::span(history).first(needs_history(pick) ? span.position + pick.offset + 1 : 0)});
    }
    if (!step.searches.empty()) last_tasks.push_back(tasks_.size() - 1);
  }
  for (const BeamStep& search : step.searches) {
    for (int beam = 0; beam < search.spans(); ++beam) {
      SampleTask& task = tasks_[last_tasks[search.first_span + beam]];
      task.search = &search;
      task.beam = beam;
      task.score = search.is_first ? 0 : slots_.score_in(search.slots[beam]);
    }
  }
}

void StepMemory::finish(std::span<Choice> choices) {
  for (std::size_t i = 0; i < tasks_.size(); ++i) {
    const SampleTask& task = tasks_[i];
    if (task.search == nullptr || task.beam > 0) continue;
    std::vector<BeamCandidate> children;
    for (Choice& choice : choices.subspan(i, task.search->spans())) {
      std::ranges::copy(choice.candidates, std::back_inserter(children));
      choice.candidates.clear();
    }
    choices[i].candidates = rank_candidates(children, *task.search);
  }
  slots_.note(*step_, choices);
}

}  // namespace unspool
