#include "server/workers.h"

#include <gtest/gtest.h>

#include <atomic>
#include <chrono>
#include <future>
#include <string>

namespace unspool::server {
namespace {

constexpr std::size_t kLarge = Workers::kMostSmallBytes + 1;

TEST(Workers, LargeTasksLeaveAThreadToSmallOnes) {
  std::promise<void> small_ran, released;
  const std::shared_future<void> release = released.get_future();
  const std::future<void> small = small_ran.get_future();
  std::atomic<int> large_ran = 0;
  Workers workers(3);
  const auto large = [&, release] {
    release.wait();
    ++large_ran;
  };
  for (int i = 0; i < 10; ++i) workers.add(large, kLarge);
  while (workers.waiting() > 8) std::this_thread::yield();
  workers.add([&] { small_ran.set_value(); }, 1);
  // The limit is for a hang.
  EXPECT_EQ(small.wait_for(std::chrono::minutes(2)), std::future_status::ready);
  EXPECT_EQ(workers.waiting(), 8U);
  released.set_value();
  workers.finish();
  EXPECT_EQ(large_ran, 10);
}

/// The order in which one thread takes waiting tasks. A letter's size is its place in the alphabet.
std::string order_of(const std::string& letters) {
  std::promise<void> started, released;
  const std::future<void> start = started.get_future(), release = released.get_future();
  std::string order;
  Workers workers(1);
  workers.add([&] {
    started.set_value();
    release.wait();
  });
  start.wait();
  for (const char letter : letters) workers.add([&order, letter] { order += letter; }, letter % 32);
  released.set_value();
  workers.finish();
  return order;
}

TEST(Workers, TheOldestAndTheSmallestTakeTurns) {
  EXPECT_EQ(order_of("zyxwa"), "zaywx");
  EXPECT_EQ(order_of("azaaaa"), "aazaaa");
  EXPECT_EQ(order_of("aAAaA"), "aAAaA");
}

}  // namespace
}  // namespace unspool::server
