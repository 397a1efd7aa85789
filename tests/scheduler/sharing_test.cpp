// How sequences share the cache's pages and a step's tokens.

#include <gtest/gtest.h>

#include <algorithm>
#include <map>
#include <numeric>
#include <random>
#include <set>

#include "scheduler/scheduler.h"

namespace unspool {
namespace {

using Ids = std::vector<TokenId>;

constexpr int kPage = 4;
constexpr Scheduler::Limits kCaching{
    .page_tokens = kPage, .pages = 64, .step_tokens = 8, .step_picks = 4, .slots = 4, .prefix_cache = true};

Ids counting(int length, TokenId first = 0) {
  Ids ids(length);
  std::iota(ids.begin(), ids.end(), first);
  return ids;
}

Scheduler::Admission one_token_after(const Ids& prompt) {
  return {.prompt = prompt, .max_length = static_cast<int>(prompt.size()) + 1};
}

/// Plans a step and answers it. Gives how many tokens each sequence computed.
std::map<SequenceId, int> run_step(Scheduler& scheduler) {
  std::map<SequenceId, int> tokens;
  std::vector<SequenceId> parents;
  std::vector<Scheduler::Move> moves;
  for (const Scheduler::Chunk& chunk : scheduler.plan().chunks) {
    tokens[chunk.sequence] = static_cast<int>(chunk.tokens.size());
    if (chunk.choices == 0) continue;
    parents.push_back(chunk.sequence);
    moves.push_back({chunk.sequence, chunk.position + tokens[chunk.sequence]});
  }
  scheduler.advance(parents, moves);
  return tokens;
}

int tokens_computed(Scheduler& scheduler) {
  int total = 0;
  for (auto step = run_step(scheduler); !step.empty(); step = run_step(scheduler)) {
    for (const auto& [sequence, tokens] : step) total += tokens;
  }
  return total;
}

int cost_of(Scheduler& scheduler, const Ids& prompt) {
  scheduler.add(one_token_after(prompt));
  return tokens_computed(scheduler);
}

TEST(PrefixCache, ServesWholePagesAndNeverTheLastToken) {
  Scheduler scheduler(kCaching);
  EXPECT_EQ(cost_of(scheduler, counting(14)), 14);
  EXPECT_EQ(cost_of(scheduler, counting(14)), 2);
  EXPECT_EQ(cost_of(scheduler, counting(13)), 1);
  EXPECT_EQ(cost_of(scheduler, counting(12)), 4);
  EXPECT_EQ(cost_of(scheduler, counting(13, 4)), 13) << "the same pages at other positions";
  EXPECT_EQ(scheduler.cached_pages(), 6);
  EXPECT_EQ(scheduler.free_pages(), kCaching.pages);
}

TEST(PrefixCache, ServesOnlyItsOwnScopeAndMakesNoOtherWait) {
  Scheduler::Limits limits = kCaching;
  limits.step_tokens = limits.chunk_tokens = 64;
  Scheduler scheduler(limits);
  const auto add = [&](const char* scope) {
    return scheduler.add({.prompt = counting(14), .max_length = 15, .cache_scope = scope});
  };
  const SequenceId first = add("a"), second = add("b");
  EXPECT_EQ(run_step(scheduler), (std::map<SequenceId, int>{{first, 14}, {second, 14}}));
  const SequenceId again = add("b"), stranger = add("");
  EXPECT_EQ(run_step(scheduler), (std::map<SequenceId, int>{{again, 2}, {stranger, 14}}));
}

TEST(PrefixCache, KeepsNoGeneratedToken) {
  Scheduler scheduler(kCaching);
  scheduler.add({.prompt = counting(6), .max_length = 20});
  tokens_computed(scheduler);
  EXPECT_EQ(cost_of(scheduler, counting(19)), 19 - kPage);
}

TEST(PrefixCache, KeepsWhatACancelledPromptHadPlanned) {
  Scheduler scheduler(kCaching);
  const SequenceId cancelled = scheduler.add(one_token_after(counting(30)));
  scheduler.plan();
  scheduler.plan();
  scheduler.release(cancelled);
  EXPECT_EQ(scheduler.cached_pages(), 4);
  EXPECT_EQ(cost_of(scheduler, counting(30)), 30 - 16);
}

TEST(PrefixCache, APromptThatRunsSeveralTimesAtOnceIsComputedOnce) {
  Scheduler::Limits limits = kCaching;
  for (limits.step_tokens = 1; limits.step_tokens < 40; ++limits.step_tokens) {
    limits.chunk_tokens = limits.step_tokens;
    Scheduler scheduler(limits);
    scheduler.add(one_token_after(counting(30)));
    scheduler.add(one_token_after(counting(30)));
    const int first_step = run_step(scheduler).at(0);
    scheduler.add(one_token_after(counting(30)));
    EXPECT_EQ(first_step + tokens_computed(scheduler), 28 + 3 * 2) << "steps of " << limits.step_tokens;
  }
}

TEST(PrefixCache, AScoredPromptIsComputedWholeAndStillExtendsTheCache) {
  Scheduler scheduler(kCaching);
  cost_of(scheduler, counting(9));
  scheduler.add({.prompt = counting(17), .max_length = 18, .score_prompt = true});
  EXPECT_EQ(tokens_computed(scheduler), 17);
  EXPECT_EQ(scheduler.cached_pages(), 4);
  EXPECT_EQ(cost_of(scheduler, counting(17)), 1);
}

TEST(PrefixCache, TouchesNoMorePagesThanAreReadyOrHeld) {
  for (const int ready : {0, 10}) {
    Scheduler::Limits limits = kCaching;
    limits.ready_pages = ready;
    Scheduler scheduler(limits);
    std::set<int> touched;
    for (int prompt = 0; prompt < 100; ++prompt) {
      const SequenceId id = scheduler.add(one_token_after(counting(7, prompt)));
      const std::vector<int> pages = scheduler.plan().chunks.at(0).beams.front().pages;
      touched.insert(pages.begin(), pages.end());
      scheduler.release(id);
    }
    EXPECT_EQ(std::ssize(touched), std::max(ready, 2));
  }
}

/// The rule without pages: each cached prefix has a time of last use, and of equally old ones the longest goes first.
class PlainCache {
 public:
  explicit PlainCache(int pages) : pages_(pages) {}

  /// For a prompt that ends within a page.
  int cost_of(const Ids& prompt) {
    const int length = static_cast<int>(prompt.size());
    int hit = 0;
    ++now_;
    for (int end = kPage; end < length; end += kPage) {
      const Ids prefix(prompt.begin(), prompt.begin() + end);
      if (last_use_.contains(prefix)) hit = end;
      last_use_[prefix] = now_;
    }
    const auto age = [](const auto& entry) { return std::pair(entry.second, -std::ssize(entry.first)); };
    while (std::ssize(last_use_) + 1 > pages_) last_use_.erase(std::ranges::min_element(last_use_, {}, age));
    return length - hit;
  }

 private:
  int pages_;
  int now_ = 0;
  std::map<Ids, int> last_use_;
};

TEST(PrefixCache, EvictsTheLeastRecentlyUsedAndTailsFirst) {
  std::mt19937 random(6);
  Scheduler::Limits limits = kCaching;
  for (limits.pages = 6; limits.pages < 30; ++limits.pages) {
    Scheduler scheduler(limits);
    PlainCache plain(limits.pages);
    for (int request = 0; request < 100; ++request) {
      Ids prompt;
      for (auto page = random() % 6; page > 0; --page) prompt.insert(prompt.end(), kPage, random() % 2 == 0 ? 1 : 2);
      prompt.push_back(0);
      ASSERT_EQ(cost_of(scheduler, prompt), plain.cost_of(prompt)) << limits.pages << " pages, request " << request;
      ASSERT_EQ(scheduler.free_pages(), limits.pages);
    }
  }
}

TEST(Fairness, AShortPromptPassesALongOneAndThenGeneratesInEveryStep) {
  Scheduler scheduler(kCaching);
  const SequenceId slow = scheduler.add(one_token_after(counting(100)));
  run_step(scheduler);
  const SequenceId quick = scheduler.add({.prompt = counting(3, 50), .max_length = 20});
  EXPECT_EQ(run_step(scheduler), (std::map<SequenceId, int>{{slow, 5}, {quick, 3}}));
  for (int step = 0; step < 10; ++step) {
    EXPECT_EQ(run_step(scheduler), (std::map<SequenceId, int>{{slow, 7}, {quick, 1}}));
  }
}

TEST(Fairness, ALongPromptThatIsMostlyCachedCountsAsShort) {
  Scheduler scheduler(kCaching);
  cost_of(scheduler, counting(90));
  scheduler.add(one_token_after(counting(50, 200)));
  const SequenceId cached = scheduler.add(one_token_after(counting(91)));
  EXPECT_EQ(run_step(scheduler)[cached], 3);
}

TEST(Fairness, NoStreamOfShortPromptsStarvesALongOne) {
  Scheduler scheduler(kCaching);
  const SequenceId slow = scheduler.add(one_token_after(counting(80)));
  int computed = 0;
  for (int step = 0; step < 20; ++step) {
    scheduler.add(one_token_after(counting(8, 100 + step)));
    computed += run_step(scheduler)[slow];
  }
  EXPECT_EQ(computed, 80);
}

TEST(Fairness, TheChunkSizeBindsPromptsAlone) {
  Scheduler::Limits limits = kCaching;
  limits.chunk_tokens = 2;
  Scheduler scheduler(limits);
  for (int i = 0; i < 3; ++i) {
    scheduler.add({.prompt = counting(2), .max_length = 20});
    run_step(scheduler);
  }
  scheduler.add(one_token_after(counting(30)));
  EXPECT_EQ(run_step(scheduler), (std::map<SequenceId, int>{{0, 1}, {1, 1}, {2, 1}, {3, 2}}));
}

}  // namespace
}  // namespace unspool
