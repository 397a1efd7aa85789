#include "scheduler/world.h"

namespace unspool {
namespace {

struct Groups {
  const char* name = "";
  bool window = false;
  bool states = false;
  bool short_context = false;
};

class AnyLoad : public testing::TestWithParam<Groups> {};

INSTANTIATE_TEST_SUITE_P(Scheduler, AnyLoad,
                         testing::Values(Groups{.name = "Full"}, Groups{.name = "Window", .window = true},
                                         Groups{.name = "States", .states = true}, Groups{"All", true, true, true}),
                         [](const auto& groups) { return groups.param.name; });

TEST_P(AnyLoad, EverySequenceSeesItsOwnHistoryAndFinishes) {
  const Groups groups = GetParam();
  int window_copies = 0;
  int state_copies = 0;
  int long_replays = 0;
  std::int64_t preemptions = 0;
  int copies = 0;
  int runs_ahead = 0;
  int group_steps = 0;
  int reused = 0;
  int accepted = 0;
  int rejected = 0;
  const auto scenario = [&](std::mt19937& random) {
    const auto between = [&](int low, int high) { return std::uniform_int_distribution(low, high)(random); };
    const int context = between(2, 30);
    Scheduler::Limits limits{.page_tokens = between(1, 6), .step_tokens = between(1, 20), .slots = between(1, 6)};
    const int longest_source = groups.window || groups.states ? 0 : between(0, 1) * between(1, limits.step_tokens);
    limits.pages = ceil_div(context, limits.page_tokens) + ceil_div(longest_source, limits.page_tokens) + between(0, 8);
    limits.sequences = between(0, 3) == 0 ? between(1, limits.slots) : limits.slots;
    limits.step_picks = limits.slots + between(0, 4);
    limits.chunk_tokens = between(1, limits.step_tokens);
    limits.prefix_cache = between(0, 3) > 0;
    limits.ready_pages = between(0, limits.pages);
    if (groups.window) {
      limits.pages += between(0, 1) * 30;
      limits.window = between(1, context);
      const std::int64_t least = Scheduler::most_window_pages({.prompt = {1}, .max_length = context + 1}, limits);
      limits.window_pages = static_cast<int>(least) + between(0, 2) * between(0, 6);
    }
    if (groups.states) limits.states = between(1, 10);
    if (groups.short_context) limits.short_context = between(1, context);
    limits.snapshot_tokens = between(1, 12);
    const int states = groups.states ? limits.states : limits.slots;
    const int steps_in_flight = between(1, 3);
    const int parties = between(1, 8);
    World world(limits, steps_in_flight, random());
    // Prompts start like this, and it goes on as the model would, so that generated pages look like later prompts.
    Tokens common(between(1, context), 1);
    for (const std::size_t seed = common.size(); std::ssize(common) < context;) {
      common.push_back(next_token(state_of(common, seed), 0));
    }
    for (int event = 0; event < 60; ++event) {
      const int kind = between(0, 19);
      if (kind == 0) world.cancel(random());
      if (kind > 3) world.turn();
      if (kind == 0 || kind > 3) continue;
      Scheduler::Admission admission{.prompt = Tokens(between(1, context)), .score_prompt = between(0, 2) == 0};
      for (TokenId& token : admission.prompt) token = between(0, 39);
      const int length = static_cast<int>(admission.prompt.size());
      std::copy_n(common.begin(), std::min(length, between(0, 2 * length)), admission.prompt.begin());
      admission.max_length = between(length, between(0, 2) == 0 ? std::min(length + 2, context) : context);
      admission.party = between(1, parties);
      admission.cache_scope = between(0, 5) == 0 ? "other" : "";
      const bool crosses = length <= limits.short_context && admission.max_length - 1 > limits.short_context;
      if (longest_source > 0) admission.source_length = between(1, longest_source);
      if (admission.max_length > length && !crosses && between(0, 2) == 0) {
        admission.beams = between(1, std::min({limits.slots, limits.step_tokens, states}));
        while (Scheduler::most_pages(admission, limits.page_tokens) > limits.pages ||
               Scheduler::most_window_pages(admission, limits) > limits.window_pages) {
          --admission.beams;
        }
      } else if (admission.max_length > length) {
        admission.width = between(1, std::min(limits.sequences, states));
      } else if (!admission.score_prompt) {
        admission.chooses = false;
        ++admission.max_length;
      }
      if (admission.max_length > (admission.score_prompt ? 1 : length)) world.add(admission, between(0, 2) > 0);
    }
    world.drain();
    preemptions += world.scheduler().preemptions();
    copies += world.copies();
    window_copies += world.memory().window_copies;
    state_copies += world.memory().state_copies;
    long_replays += world.long_replays();
    runs_ahead += world.runs_ahead();
    group_steps += world.group_steps();
    reused += world.reused();
    accepted += world.accepted();
    rejected += world.rejected();
  };
  EXPECT_TRUE(rc::check([&] {
    std::mt19937 random(*rc::gen::noShrink(rc::gen::resize(rc::kNominalSize, rc::gen::arbitrary<std::uint32_t>())));
    for (int i = 0; i < 5; ++i) scenario(random);
  }));
  EXPECT_GT(preemptions, 100);
  EXPECT_GT(copies, 100);
  EXPECT_EQ(window_copies > 100, groups.window);
  EXPECT_EQ(state_copies > 100, groups.states);
  EXPECT_EQ(long_replays > 100, groups.short_context);
  EXPECT_GT(runs_ahead, 100);
  EXPECT_GT(group_steps, 100);
  EXPECT_GT(reused, 1000);
  EXPECT_GT(accepted, 100);
  EXPECT_GT(rejected, 100);
}

constexpr Scheduler::Limits kRoomy{.page_tokens = 4, .pages = 16, .step_tokens = 16, .step_picks = 4, .slots = 4};

std::vector<SequenceId> extend(Scheduler& scheduler, SequenceId parent, const Tokens& tokens) {
  std::vector<Scheduler::Move> moves;
  for (const TokenId token : tokens) moves.push_back({parent, token});
  return scheduler.advance({&parent, 1}, moves);
}

TEST(Scheduler, ForksShareFullPagesAndCopyThePartialOne) {
  Scheduler scheduler(kRoomy);
  const SequenceId parent = scheduler.add({.prompt = Tokens(10), .max_length = 20, .width = 3});
  ASSERT_EQ(scheduler.plan().chunks.at(0).choices, 3);
  EXPECT_TRUE(scheduler.plan().chunks.empty());
  const std::vector<SequenceId> children = extend(scheduler, parent, {7, 8, 9});
  EXPECT_EQ(children.front(), parent);

  const Scheduler::Batch& batch = scheduler.plan();
  ASSERT_EQ(batch.chunks.size(), 3U);
  for (int i = 0; i < 3; ++i) {
    EXPECT_EQ(batch.chunks[i].sequence, children[i]);
    EXPECT_EQ(batch.chunks[i].tokens[0], 7 + i);
  }
  EXPECT_EQ(batch.copies.pages.size(), 2U);
  EXPECT_EQ(scheduler.free_pages(), 16 - 2 - 3);
}

TEST(Scheduler, ADraftGivesBackThePagesOfItsRejectedTokens) {
  Scheduler scheduler({.page_tokens = 4, .pages = 16, .step_tokens = 16, .step_picks = 16, .slots = 4});
  const SequenceId id = scheduler.add({.prompt = Tokens(2), .max_length = 14});
  scheduler.plan();
  extend(scheduler, id, {1});
  const std::vector<Scheduler::Draft> drafts{{id, Tokens(20, 7)}};
  EXPECT_EQ(scheduler.draft_room(id), 10);
  EXPECT_EQ(scheduler.plan(drafts).chunks.at(0).draft.size(), 10U);
  EXPECT_EQ(scheduler.free_pages(), 16 - 4);
  EXPECT_TRUE(scheduler.plan().chunks.empty());
  scheduler.keep_draft(id, Tokens(2, 7));
  extend(scheduler, id, {8});
  EXPECT_EQ(scheduler.free_pages(), 16 - 2);
  EXPECT_EQ(scheduler.plan().chunks.at(0).position, 5);
}

TEST(Scheduler, ADraftEvictsNoPrompt) {
  Scheduler scheduler(
      {.page_tokens = 4, .pages = 5, .step_tokens = 16, .step_picks = 16, .slots = 4, .prefix_cache = true});
  const SequenceId earlier = scheduler.add({.prompt = Tokens(16, 3), .max_length = 17});
  scheduler.plan();
  scheduler.release(earlier);
  const SequenceId id = scheduler.add({.prompt = Tokens(2), .max_length = 20});
  scheduler.plan();
  extend(scheduler, id, {1});
  const std::vector<Scheduler::Draft> drafts{{id, Tokens(8, 7)}};
  EXPECT_EQ(scheduler.plan(drafts).chunks.at(0).draft.size(), 1U);
  EXPECT_EQ(scheduler.cached_pages(), 4);
}

TEST(Scheduler, ALongPromptDoesNotStallARunningSequence) {
  Scheduler scheduler(kRoomy);
  const SequenceId running = scheduler.add({.prompt = Tokens(2), .max_length = 10});
  scheduler.plan();
  scheduler.add({.prompt = Tokens(40), .max_length = 41});
  for (const std::size_t chunk_size : {15, 15, 10}) {
    extend(scheduler, running, {1});
    const Scheduler::Batch& batch = scheduler.plan();
    ASSERT_EQ(batch.chunks.size(), 2U);
    EXPECT_EQ(batch.chunks[0].sequence, running);
    EXPECT_EQ(batch.chunks[1].tokens.size(), chunk_size);
  }
}

TEST(Scheduler, SequencesThatFitTheCacheExactlyStartTogether) {
  Scheduler scheduler({.page_tokens = 4, .pages = 4, .step_tokens = 16, .step_picks = 4, .slots = 4});
  for (int i = 0; i < 4; ++i) scheduler.add({.prompt = Tokens(3), .max_length = 4});
  EXPECT_EQ(scheduler.plan().chunks.size(), 4U);
}

TEST(Scheduler, AGroupTakesItsPromisedPagesLateAndKeepsItsPlaceInItsParty) {
  Scheduler scheduler(kRoomy);
  const SequenceId small = scheduler.add({.prompt = Tokens(2), .max_length = 10});
  const SequenceId group = scheduler.add({.prompt = Tokens(5), .max_length = 25, .beams = 3});
  scheduler.add({.prompt = Tokens(1), .max_length = 2});
  EXPECT_EQ(scheduler.plan().chunks.size(), 1U);
  scheduler.release(small);
  ASSERT_EQ(scheduler.plan().chunks.size(), 1U);
  EXPECT_EQ(scheduler.free_pages(), 16 - 2);
  EXPECT_EQ(scheduler.plan().chunks.at(0).sequence, group);
  EXPECT_EQ(scheduler.free_pages(), 16 - 4);
}

TEST(Scheduler, ASlotIsReusedWhileItsLastStepIsInFlight) {
  Scheduler scheduler({.page_tokens = 4, .pages = 1, .step_tokens = 16, .step_picks = 1, .slots = 1});
  scheduler.add({.prompt = Tokens(3), .max_length = 4});
  const SequenceId second = scheduler.add({.prompt = Tokens(3), .max_length = 4});
  ASSERT_EQ(scheduler.plan().chunks.size(), 1U);
  EXPECT_EQ(scheduler.plan().chunks.at(0).sequence, second);
}

}  // namespace
}  // namespace unspool
