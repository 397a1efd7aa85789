#include "backend/cpu/system/thread_pool.h"

#include <hwy/cache_control.h>
#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <climits>
#include <system_error>
#include <utility>

#include "base/arithmetic.h"
#include "base/fail.h"

namespace unspool::cpu {
namespace {

using namespace std::chrono_literals;

// A worker spins through the gap between two stages. Through the gap between two steps it offers its core to others.
constexpr auto kWorkerSpin = 30us;
constexpr auto kWorkerYield = 1000us;
// The caller never yields, which beside a busy process would cost a time slice for every stage.
constexpr auto kCallerSpin = 200us;

// A model and its draft take turns, each with a pool. Only the workers of the one that ran last stay awake.
std::atomic<const ThreadPool*> last_to_run = nullptr;

// std::atomic::wait would yield first.
void sleep_while(std::atomic<int>& word, int value) {
  syscall(SYS_futex, &word, FUTEX_WAIT_PRIVATE, value, nullptr, nullptr, 0);
}

void wake_all(std::atomic<int>& word) { syscall(SYS_futex, &word, FUTEX_WAKE_PRIVATE, INT_MAX, nullptr, nullptr, 0); }

template <class Ready>
bool poll(std::chrono::microseconds limit, void (*rest)(), const Ready& ready) {
  const auto deadline = std::chrono::steady_clock::now() + limit;
  while (!ready()) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    rest();
  }
  return true;
}

// Highway's own must be inlined, so it cannot be called through a pointer.
void spin_once() { hwy::Pause(); }

}  // namespace

ThreadPool::ThreadPool(int threads) : size_(threads) {
  try {
    for (int thread = 1; thread < threads; ++thread) workers_.emplace_back([this, thread] { serve(thread); });
  } catch (const std::system_error& error) {
    stop();
    fail("cannot start {} threads: {}", threads, error.what());
  }
}

ThreadPool::~ThreadPool() { stop(); }

void ThreadPool::stop() {
  stopping_ = true;
  ++wake_calls_;
  wake_all(wake_calls_);
  for (std::thread& worker : workers_) worker.join();
}

void ThreadPool::run(const Job& job) {
  const int grains = ceil_div(job.count, job.grain);
  if (last_to_run.load(std::memory_order_relaxed) != this) last_to_run.store(this, std::memory_order_relaxed);
  job_ = job;
  unfinished_grains_.store(grains, std::memory_order_relaxed);
  unclaimed_grains_ = grains;
  if (sleepers_ > 0 && sleepers_.exchange(0) > 0) {
    ++wake_calls_;
    wake_all(wake_calls_);
  }
  take_shares(0);
  if (!poll(kCallerSpin, spin_once, [this] { return unfinished_grains_ == 0; })) {
    caller_asleep_ = true;
    while (const int left = unfinished_grains_) sleep_while(unfinished_grains_, left);
    caller_asleep_ = false;
  }
  if (failure_) std::rethrow_exception(std::exchange(failure_, nullptr));
}

void ThreadPool::take_shares(int thread) {
  int done = 0;
  for (int left = unclaimed_grains_; left > 0;) {
    // Long shares first, which read memory in long runs, and short ones last, so that all threads end together.
    const int taken = ceil_div(left, 2 * size_);
    if (!unclaimed_grains_.compare_exchange_weak(left, left - taken)) continue;
    const int begin = (ceil_div(job_.count, job_.grain) - left) * job_.grain;
    try {
      job_.call(job_.body, {begin, std::min(begin + taken * job_.grain, job_.count), thread});
    } catch (...) {
      const std::scoped_lock lock(failure_mutex_);
      failure_ = std::current_exception();
    }
    done += taken;
    left = unclaimed_grains_;
  }
  if (done > 0 && unfinished_grains_.fetch_sub(done) == done && caller_asleep_) wake_all(unfinished_grains_);
}

void ThreadPool::serve(int thread) {
  const auto ready = [this] { return unclaimed_grains_ > 0 || stopping_; };
  const auto ready_or_replaced = [&] { return ready() || last_to_run.load(std::memory_order_relaxed) != this; };
  while (!stopping_) {
    take_shares(thread);
    if (poll(kWorkerSpin, spin_once, ready)) continue;
    if (poll(kWorkerYield, std::this_thread::yield, ready_or_replaced) && ready()) continue;
    const int calls = wake_calls_;
    ++sleepers_;
    if (!ready()) sleep_while(wake_calls_, calls);
  }
}

}  // namespace unspool::cpu
