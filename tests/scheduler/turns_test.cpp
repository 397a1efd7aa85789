// No request shuts out a small one, and none starves. Waits are counted in steps.

#include "scheduler/world.h"

namespace unspool {
namespace {

constexpr int kFewSteps = 6;
constexpr int kContext = 128;

/// With the KV cache that the engine gives so many lanes, unless `pages` says otherwise.
Scheduler::Limits lanes(int count, int pages = 0) {
  return {.page_tokens = 4,
          .pages = pages > 0 ? pages : count * kContext / 4,
          .step_tokens = 2 * count + 16,
          .step_picks = count,
          .slots = count};
}

Scheduler::Admission request(int tokens, int width = 1, int beams = 1) {
  return {.prompt = {1, 2, 3, 4}, .max_length = 4 + tokens, .width = width, .beams = beams};
}

/// Each call is a party of its own. The parameter is the count of steps in flight.
class Turns : public testing::TestWithParam<int> {
 protected:
  void start(const Scheduler::Limits& limits) {
    world_ = std::make_unique<World>(limits, GetParam(), 1);
    world_->run_plainly();
  }

  PartyId call(Scheduler::Admission admission, int prompts = 1) {
    admission.party = ++calls_;
    for (int i = 0; i < prompts; ++i) world_->add(admission);
    return admission.party;
  }

  void run(int steps) {
    for (int i = 0; i < steps; ++i) world_->turn();
  }

  int steps_for(PartyId party) {
    int steps = 0;
    for (; !world_->is_done(party) && steps < 10000; ++steps) world_->turn();
    return steps;
  }

  /// Sends small requests, each after the reply to the last, for as long as `party` runs. Gives the longest wait.
  int longest_wait_beside(PartyId party, const Scheduler::Admission& small = request(1)) {
    int longest = 0;
    for (int sent = 0; !world_->is_done(party) && sent < 2000; ++sent)
      longest = std::max(longest, steps_for(call(small)));
    EXPECT_TRUE(world_->is_done(party)) << "it starved";
    return longest;
  }

  std::unique_ptr<World> world_;
  PartyId calls_ = 0;
};

INSTANTIATE_TEST_SUITE_P(StepsInFlight, Turns, testing::Values(1, 2));

TEST_P(Turns, AWideRequestBehindALongOneHoldsNobodyUp) {
  start(lanes(8));
  const PartyId slow = call(request(120));
  run(2);
  const PartyId wide = call(request(16, 8));
  EXPECT_LE(longest_wait_beside(wide), kFewSteps);
  EXPECT_FALSE(world_->is_done(slow));
  EXPECT_LE(longest_wait_beside(slow), kFewSteps);
}

TEST_P(Turns, ManyWidePromptsLeaveATurnToASmallRequestAndToALongOne) {
  start(lanes(8));
  const PartyId large = call(request(40, 8), 20);
  run(3);
  EXPECT_LE(steps_for(call(request(40))), 40 + kFewSteps);
  EXPECT_LE(longest_wait_beside(large), kFewSteps);
}

TEST_P(Turns, ASearchInEveryLaneShutsNobodyOut) {
  for (const int width : {8, 64}) {
    start(lanes(width));
    const PartyId search = call(request(30, 1, width));
    run(3);
    EXPECT_LE(steps_for(call(request(5))), 2 * 5 + kFewSteps);
    EXPECT_LE(longest_wait_beside(search), kFewSteps);
    EXPECT_EQ(world_->scheduler().preemptions(), 0);
  }
}

TEST_P(Turns, ASearchLendsThePagesThatItWasPromised) {
  const Scheduler::Admission admission = request(120, 1, 8);
  start(lanes(8, static_cast<int>(Scheduler::most_pages(admission, 4))));
  const PartyId search = call(admission);
  run(3);
  EXPECT_LE(longest_wait_beside(search), kFewSteps);
  EXPECT_EQ(world_->group_replays(), 0);
}

TEST_P(Turns, AShortRequestDisplacesASearchThatHasAllTheStates) {
  Scheduler::Limits limits = lanes(8);
  limits.window = 6;
  limits.window_pages = 40;
  limits.states = 8;
  start(limits);
  const PartyId search = call(request(100, 1, 8));
  run(10);
  EXPECT_LE(steps_for(call(request(4))), 4 + kFewSteps);
  longest_wait_beside(search, request(4));
  EXPECT_GT(world_->group_replays(), 0);
}

TEST_P(Turns, AShortSearchDisplacesALongOneThatStillEnds) {
  start(lanes(8));
  const PartyId search = call(request(100, 1, 8));
  run(10);
  EXPECT_LE(steps_for(call(request(4, 1, 2))), 4 + kFewSteps);
  EXPECT_FALSE(world_->is_done(search));
  longest_wait_beside(search, request(4, 1, 2));
  EXPECT_GT(world_->group_replays(), 0);
  EXPECT_LE(world_->group_replays(), 4);
}

TEST_P(Turns, NarrowSearchesPassAWideOneThatWaitsAndDoNotStarveIt) {
  start(lanes(8));
  const PartyId slow = call(request(120, 1, 2));
  const PartyId wide = call(request(60, 1, 8));
  run(2);
  for (int i = 0; i < 20; ++i) EXPECT_LE(steps_for(call(request(2, 1, 2))), 2 + kFewSteps);
  EXPECT_FALSE(world_->is_done(slow));
  longest_wait_beside(wide, request(2, 1, 2));
}

TEST_P(Turns, WithSixtyFourLongRequestsOneTokenTakesAFewSteps) {
  for (const Scheduler::Limits& limits : {lanes(64), lanes(16), lanes(2), lanes(16, 80)}) {
    start(limits);
    for (int client = 0; client < 64; ++client) call(request(60));
    for (int round = 0; round < 30; ++round) {
      run(round % 4);
      EXPECT_LE(steps_for(call(request(1))), kFewSteps) << limits.slots << " lanes, round " << round;
    }
  }
}

TEST_P(Turns, EqualRequestsTakeNoMoreStepsThanFullBatchesDo) {
  start(lanes(8));
  for (int client = 0; client < 64; ++client) call(request(30));
  int steps = 0;
  for (PartyId party = 1; party <= 64; ++party) steps += steps_for(party);
  EXPECT_LE(steps, 64 / 8 * 30 + kFewSteps);
  EXPECT_EQ(world_->scheduler().preemptions(), 0);
}

TEST_P(Turns, DecodeThatFillsEveryStepLeavesPromptsATurn) {
  Scheduler::Limits limits = lanes(8);
  limits.step_tokens = limits.chunk_tokens = 4;
  start(limits);
  for (int client = 0; client < 4; ++client) call(request(100));
  run(10);
  EXPECT_LE(steps_for(call(request(1))), kFewSteps);
}

}  // namespace
}  // namespace unspool
