// The scheduler's use of the prefix cache. Only full pages of a prompt enter it, since nothing writes to those again.
// Pages of generated tokens stay out: decode sums in another order than prefill, so reusing them would change bits.

#include <algorithm>
#include <utility>

#include "scheduler/scheduler.h"

namespace unspool {

// With an encoder nothing is cached, since the decoder's keys and values depend on the source.
int Scheduler::cacheable_pages(const Sequence& sequence) const {
  return limits_.prefix_cache && sequence.source_length == 0 ? sequence.prompt_length / limits_.page_tokens : 0;
}

// Logits are not cached, so a token that a pick follows is computed, and the prompt's last in any case.
int Scheduler::skippable_pages(const Sequence& sequence) const {
  const int tokens = std::min(sequence.prompt_length, sequence.next_pick) - 1;
  return std::min(cacheable_pages(sequence), tokens / limits_.page_tokens);
}

std::span<const TokenId> Scheduler::tokens_of_page(const Sequence& sequence, int index) const {
  const auto size = static_cast<std::size_t>(limits_.page_tokens);
  return std::span(sequence.tokens).subspan(index * size, size);
}

std::vector<int> Scheduler::find_prefix(const Sequence& sequence) const {
  std::vector<int> pages;
  for (int index = 0; index < skippable_pages(sequence); ++index) {
    const int previous = pages.empty() ? PrefixCache::kNoPage : pages.back();
    const std::optional<int> page =
        pool_.prefixes().find(sequence.cache_scope, previous, tokens_of_page(sequence, index));
    if (!page) break;
    pages.push_back(*page);
  }
  return pages;
}

void Scheduler::skip_to(Sequence& sequence, int position) {
  sequence.computed = std::max(sequence.computed, position);
  sequence.reused += std::max(0, position - sequence.reached);
  sequence.reached = std::max(sequence.reached, position);
}

// Enters the pages that the sequence has filled, and trades its own, filled or not, for those that the prefix cache has
// already. The sequence must have no chunk in a step that is still being planned: a span reads only what earlier steps
// wrote. Its own page is freed in a trade, so free pages never become fewer.
void Scheduler::trade_pages(Sequence& sequence) {
  for (int& index = sequence.cached_pages; index < cacheable_pages(sequence); ++index) {
    const int end = (index + 1) * limits_.page_tokens;
    const bool filled = sequence.computed >= end;
    if (!filled && index >= skippable_pages(sequence)) return;
    const std::span<const TokenId> tokens = tokens_of_page(sequence, index);
    if (const std::optional<int> page =
            pool_.prefixes().find(sequence.cache_scope, sequence.last_cached_page(), tokens)) {
      for (Beam& beam : sequence.beams) {
        pool_.share(*page);
        pool_.release(std::exchange(beam.pages[index], *page));
      }
      skip_to(sequence, end);
    } else if (filled) {
      pool_.prefixes().insert(sequence.cache_scope, sequence.last_cached_page(), tokens,
                              sequence.beams.front().pages[index]);
    } else {
      return;
    }
  }
}

bool Scheduler::can_wait_for(const Sequence& sequence, const Sequence& other) const {
  const int index = sequence.cached_pages;
  return index < skippable_pages(sequence) && index < cacheable_pages(other) &&
         sequence.last_cached_page() == other.last_cached_page() && sequence.cache_scope == other.cache_scope &&
         std::ranges::equal(tokens_of_page(sequence, index), tokens_of_page(other, index));
}

}  // namespace unspool
