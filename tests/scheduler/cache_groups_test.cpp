// What window pages, recurrent states and a short context cost, and where the prefix cache serves them.

#include <numeric>

#include "scheduler/world.h"

namespace unspool {
namespace {

constexpr Scheduler::Limits kDense{
    .page_tokens = 4, .pages = 400, .step_tokens = 16, .step_picks = 16, .slots = 8, .prefix_cache = true};

Scheduler::Limits windowed(int window, int pages) {
  Scheduler::Limits limits = kDense;
  limits.window = window;
  limits.window_pages = pages;
  return limits;
}

Scheduler::Limits recurrent(int states) {
  Scheduler::Limits limits = kDense;
  limits.states = states;
  return limits;
}

/// The tokens from `own_from` on depend on `variant`.
Tokens text(int length, int own_from = 0, int variant = 0) {
  Tokens tokens(length);
  std::iota(tokens.begin(), tokens.end(), 1);
  for (TokenId& token : std::span(tokens).subspan(own_from)) token += 1000 * variant;
  return tokens;
}

Scheduler::Admission ask(const Tokens& prompt, int tokens = 1) {
  return {.prompt = prompt, .max_length = static_cast<int>(prompt.size()) + tokens};
}

World plain_world(const Scheduler::Limits& limits) {
  World world(limits, 2, 1);
  world.run_plainly();
  return world;
}

/// How many tokens the prefix cache supplies to them.
int hits(World& world, const std::vector<Scheduler::Admission>& admissions) {
  const int before = world.reused();
  for (const Scheduler::Admission& admission : admissions) world.add(admission);
  world.drain();
  return world.reused() - before;
}

int hits(World& world, const Tokens& prompt) { return hits(world, {ask(prompt)}); }

TEST(WindowGroup, ASequenceHoldsOnlyItsWindowAndItsChunk) {
  World world = plain_world(windowed(8, 100));
  world.add(ask(text(96), 100));
  for (int step = 0; !world.is_done(0); ++step) {
    world.turn();
    EXPECT_LE(100 - world.scheduler().free_room().window_pages, step < 6 ? 2 + 4 : 3) << "step " << step;
  }
}

TEST(WindowGroup, APoolOfOneWindowServesEveryRequestInTurn) {
  World world = plain_world(windowed(8, 3));
  Scheduler::Admission wide = ask(text(30, 0, 1), 20);
  wide.width = 4;
  hits(world, {ask(text(90), 40), wide, ask(text(3), 50)});
  EXPECT_EQ(world.generated(), 40 + 4 * 20 + 50);
}

TEST(WindowGroup, AFullBatchRunsInAWindowEachAndAStep) {
  World world = plain_world(windowed(8, 8 * 3 + 4));
  for (int i = 0; i < 8; ++i) world.add(ask(text(60, 0, i), 100));
  world.turn();
  EXPECT_EQ(world.scheduler().running(), 8);
  world.drain();
  EXPECT_EQ(world.scheduler().preemptions(), 0);
}

TEST(WindowGroup, AHitFallsBackToABoundaryWhoseWindowIsStillThere) {
  World world = plain_world(windowed(8, 8));
  EXPECT_EQ(hits(world, text(61)), 0);
  EXPECT_EQ(hits(world, text(61)), 60);
  EXPECT_EQ(hits(world, text(23, 21, 1)), 0) << "its full pages are there, but the window has moved on";
  EXPECT_EQ(hits(world, text(23, 21, 2)), 20);
  EXPECT_EQ(hits(world, text(43, 41, 3)), 20);
}

// As for a model all of whose layers have a window.
TEST(WindowGroup, AsManyWindowPagesAsFullOnesCostNoHitAndNoStep) {
  for (const int window : {3, 8, 200}) {
    for (const auto& [pages, ready] : {std::pair(400, 400), std::pair(400, 0), std::pair(30, 30)}) {
      const auto run = [&, pages = pages, ready = ready](Scheduler::Limits limits) {
        limits.pages = pages;
        limits.ready_pages = ready;
        World world = plain_world(limits);
        std::mt19937 random(3);
        const auto below = [&](int count) { return static_cast<int>(random() % count); };
        for (int i = 0; i < 60; ++i) {
          const int length = 1 + below(60);
          Scheduler::Admission admission = ask(text(length, below(length), below(4)), 1 + below(12));
          (i % 5 == 0 ? admission.beams : admission.width) = 1 + below(3);
          world.add(admission);
        }
        const int steps = world.drain();
        return std::pair(world.reused(), steps);
      };
      EXPECT_EQ(run(windowed(window, pages)), run(kDense)) << "window " << window << ", " << pages << " pages";
    }
  }
}

TEST(RecurrentGroup, OneSnapshotServesTheSamePromptAndOneThatEndsDifferently) {
  World world = plain_world(recurrent(8));
  EXPECT_EQ(hits(world, text(41)), 0);
  EXPECT_EQ(hits(world, text(41)), 36);
  EXPECT_EQ(hits(world, text(41, 39, 1)), 36);
  EXPECT_EQ(world.memory().prompt_snapshots, std::vector{36});
  EXPECT_EQ(hits(world, text(70, 39, 2)), 36) << "a chat's next turn";
  EXPECT_EQ(hits(world, text(71, 39, 2)), 68);
}

TEST(RecurrentGroup, APromptLeavesASnapshotWhereItLeavesTheTree) {
  World world = plain_world(recurrent(8));
  EXPECT_EQ(hits(world, text(50, 22, 1)), 0);
  EXPECT_EQ(hits(world, text(50, 22, 2)), 0);
  EXPECT_EQ(hits(world, text(50, 22, 3)), 20);
  EXPECT_EQ(world.memory().prompt_snapshots, (std::vector{48, 20, 48, 48}));
}

TEST(RecurrentGroup, PromptsThatStartTogetherComputeWhatTheyShareOnce) {
  Scheduler::Limits limits = recurrent(16);
  for (limits.step_tokens = 1; limits.step_tokens < 100; limits.step_tokens += 7) {
    limits.chunk_tokens = limits.step_tokens;
    World world = plain_world(limits);
    EXPECT_EQ(hits(world, {ask(text(50, 22, 1)), ask(text(40, 22, 2)), ask(text(60, 22, 3)), ask(text(60, 22, 3))}),
              20 + 20 + 56)
        << "steps of " << limits.step_tokens;
  }
}

TEST(RecurrentGroup, ALongPromptGetsAFewSnapshotsOnItsWay) {
  Scheduler::Limits limits = recurrent(16);
  limits.snapshot_tokens = 16;
  World world = plain_world(limits);
  hits(world, text(300));
  EXPECT_EQ(world.memory().prompt_snapshots, (std::vector{64, 128, 192, 256, 296}));
  EXPECT_EQ(hits(world, text(300, 150, 1)), 128);
}

TEST(RecurrentGroup, TheLeastRecentlyUsedSnapshotGoesFirst) {
  World world = plain_world(recurrent(3));
  for (const int variant : {1, 2, 1, 3}) hits(world, text(22, 0, variant));
  EXPECT_EQ(hits(world, text(22, 0, 1)), 20);
  EXPECT_EQ(hits(world, text(22, 0, 2)), 0);
}

TEST(RecurrentGroup, SnapshotsTouchFewStatesWhereNotAllMemoryIsReady) {
  Scheduler::Limits limits = recurrent(80);
  limits.ready_pages = 399;
  Scheduler scheduler(limits);
  std::set<int> touched;
  for (int i = 0; i < 100; ++i) {
    const SequenceId id = scheduler.add(ask(text(10, 0, i)));
    const Scheduler::Chunk& chunk = scheduler.plan().chunks.at(0);
    touched.insert({chunk.beams.front().state, chunk.snapshots.front().state});
    scheduler.release(id);
  }
  EXPECT_EQ(std::ssize(touched), limits.sequences + 16);
}

TEST(RecurrentGroup, ASnapshotServesOnlyItsOwnScope) {
  World world = plain_world(recurrent(8));
  Scheduler::Admission stranger = ask(text(22));
  stranger.cache_scope = "stranger";
  EXPECT_EQ(hits(world, {ask(text(22)), stranger}), 0);
  EXPECT_EQ(hits(world, {stranger}), 20);
}

TEST(RecurrentGroup, NoMoreRunThanThereAreStates) {
  World world = plain_world(recurrent(2));
  for (int i = 0; i < 5; ++i) world.add(ask(text(10, 0, i), 10));
  world.turn();
  EXPECT_EQ(world.scheduler().running(), 2);
  world.drain();
  EXPECT_EQ(world.scheduler().preemptions(), 0);
}

TEST(RecurrentGroup, ADraftTakesEmptyStatesOrHalfOfTheOldPrompts) {
  for (const auto& [old_prompts, length] : {std::pair(0, 8U), std::pair(8, 4U)}) {
    Scheduler scheduler(recurrent(9));
    for (int i = 0; i < old_prompts; ++i) {
      const SequenceId old = scheduler.add(ask(text(10, 0, i)));
      scheduler.plan();
      scheduler.release(old);
    }
    const SequenceId id = scheduler.add(ask(text(2), 30));
    scheduler.plan();
    scheduler.advance({&id, 1}, std::vector<Scheduler::Move>{{id, 1}});
    const std::vector<Scheduler::Draft> drafts{{id, Tokens(12, 7)}};
    EXPECT_EQ(scheduler.plan(drafts).chunks.at(0).draft.size(), length);
  }
}

TEST(ShortContext, ASequenceThatOutgrowsItIsReplayedOnceAndSharesNothingWithShortOnes) {
  Scheduler::Limits limits = kDense;
  limits.short_context = 20;
  World world = plain_world(limits);
  EXPECT_EQ(hits(world, {ask(text(18), 3)}), 0);
  EXPECT_EQ(world.scheduler().preemptions(), 0) << "the 21st token follows 20";
  EXPECT_EQ(hits(world, text(21)), 0);
  EXPECT_EQ(hits(world, text(20)), 16);
  EXPECT_EQ(hits(world, text(30)), 20);
  hits(world, {ask(text(18), 30)});
  EXPECT_EQ(world.scheduler().preemptions(), 1);
}

}  // namespace
}  // namespace unspool
