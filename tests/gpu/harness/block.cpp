#include "gpu/harness/block.h"

#include <algorithm>
#include <array>
#include <boost/context/fiber.hpp>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <mutex>
#include <numeric>
#include <random>
#include <vector>

namespace harness {

Position position;

namespace {

namespace context = boost::context;

constexpr int kWarpSize = 32;
constexpr int kMaxThreads = 1024;
constexpr std::size_t kStackBytes = std::size_t{128} << 10;

[[noreturn]] void fault(const char* what) {
  std::fprintf(stderr, "harness: %s, in block (%u, %u)\n", what, position.block.x, position.block.y);
  std::abort();
}

/// Lends a fiber the stack of its thread number, which outlives it.
struct KeptStack {
  context::stack_context allocate() const {
    static std::array<std::unique_ptr<char[]>, kMaxThreads> stacks;
    if (!stacks[thread]) stacks[thread] = std::make_unique_for_overwrite<char[]>(kStackBytes);
    context::stack_context stack;
    stack.size = kStackBytes;
    // Staggered, or the tops of all stacks would fall into the same few cache sets.
    stack.sp = stacks[thread].get() + kStackBytes - static_cast<std::size_t>(thread % 64) * 256;
    return stack;
  }
  void deallocate(context::stack_context& /*stack*/) const {}

  int thread;
};

struct Copy {
  void* to;
  std::array<char, 16> bytes;
  int group;
};

struct Thread {
  context::fiber self;
  context::fiber scheduler;
  std::vector<Copy> copies;
  int committed_groups = 0;
};

struct Warp {
  WarpOperation operation = nullptr;
  std::array<void*, kWarpSize> operands{};
  int arrived = 0;
};

std::minstd_rand random_engine;

class Block {
 public:
  Block(const Grid& grid, const std::function<void()>& body)
      : threads_(grid.threads), warps_(grid.threads / kWarpSize), running_(grid.threads), ready_(grid.threads) {
    void* memory = nullptr;
    if (posix_memalign(&memory, 128, grid.shared_bytes) != 0) fault("no memory");
    shared_.reset(static_cast<char*>(std::memset(memory, 0xff, grid.shared_bytes)));
    std::iota(ready_.begin(), ready_.end(), 0);
    for (int i = 0; i < grid.threads; ++i) {
      threads_[i].self = context::fiber(std::allocator_arg, KeptStack{i}, [this, i, &body](context::fiber&& from) {
        threads_[i].scheduler = std::move(from);
        body();
        --running_;
        return std::move(threads_[i].scheduler);
      });
    }
  }

  void run() {
    while (!ready_.empty() || wake_waiting()) {
      // Mostly among the newest, so that one warp gets far ahead; otherwise any thread.
      const std::size_t among =
          random_engine() % 256 == 0 ? ready_.size() : std::min<std::size_t>(ready_.size(), kWarpSize);
      std::swap(ready_[ready_.size() - 1 - random_engine() % among], ready_.back());
      current_ = ready_.back();
      ready_.pop_back();
      position.thread = {static_cast<unsigned>(current_), 0};
      thread().self = std::move(thread().self).resume();
    }
    if (running_ > 0) fault("deadlock: some threads wait at a barrier or warp operation that others never reach");
    if (!awaited_predecessor) fault("a block ended without awaiting its predecessor");
  }

  bool barrier(bool vote) {
    votes_ |= vote;
    if (++at_barrier_ == static_cast<int>(threads_.size())) {
      at_barrier_ = 0;
      verdict_ = std::exchange(votes_, false);
      std::vector<int> order(warps_.size());
      std::iota(order.begin(), order.end(), 0);
      std::ranges::shuffle(order, random_engine);
      for (const int warp : order) wake(warp);
    }
    give_way();
    return verdict_;
  }

  void warp_operation(WarpOperation operation, void* operands) {
    Warp& warp = warps_[current_ / kWarpSize];
    if (warp.arrived > 0 && warp.operation != operation) fault("the lanes of a warp are at different operations");
    warp.operation = operation;
    warp.operands[current_ % kWarpSize] = operands;
    if (++warp.arrived == kWarpSize) {
      warp.arrived = 0;
      operation(warp.operands.data());
      wake(current_ / kWarpSize);
    }
    give_way();
  }

  void wait_until(std::function<bool()> ready) {
    waiting_.emplace_back(current_, std::move(ready));
    give_way();
  }

  Thread& thread() { return threads_[current_]; }
  char* shared_memory() const { return shared_.get(); }

  bool awaited_predecessor = false;

 private:
  void wake(int warp) {
    for (int lane = 0; lane < kWarpSize; ++lane) ready_.push_back(warp * kWarpSize + lane);
  }

  bool wake_waiting() {
    std::erase_if(waiting_, [&](const auto& waiter) {
      if (!waiter.second()) return false;
      ready_.push_back(waiter.first);
      return true;
    });
    return !ready_.empty();
  }

  void give_way() {
    Thread& own = thread();
    own.scheduler = std::move(own.scheduler).resume();
  }

  std::vector<Thread> threads_;
  std::vector<Warp> warps_;
  std::unique_ptr<char, decltype(&std::free)> shared_{nullptr, std::free};
  int running_;
  std::vector<int> ready_;
  std::vector<std::pair<int, std::function<bool()>>> waiting_;
  int current_ = 0;
  int at_barrier_ = 0;
  bool votes_ = false;
  bool verdict_ = false;
};

Block* block = nullptr;

}  // namespace

void seed_schedule(std::uint64_t seed) { random_engine.seed(seed); }

void run_grid(const Grid& grid, const std::function<void()>& thread) {
  static std::mutex one_at_a_time;
  const std::scoped_lock lock(one_at_a_time);
  std::vector<unsigned> order(std::size_t{grid.blocks.x} * grid.blocks.y);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::shuffle(order, random_engine);
  position.blocks = grid.blocks;
  position.threads = grid.threads;
  for (const unsigned index : order) {
    position.block = {index % grid.blocks.x, index / grid.blocks.x};
    Block running(grid, thread);
    block = &running;
    running.awaited_predecessor = !grid.overlaps;
    running.run();
    block = nullptr;
  }
}

char* shared_memory() { return block->shared_memory(); }
bool block_barrier(bool vote) { return block->barrier(vote); }
void warp_operation(WarpOperation operation, void* operands) { block->warp_operation(operation, operands); }
void wait_until(std::function<bool()> ready) { block->wait_until(std::move(ready)); }
void note_predecessor_awaited() { block->awaited_predecessor = true; }

void copy_async(void* to, const void* from, bool real) {
  if ((reinterpret_cast<std::uintptr_t>(to) | reinterpret_cast<std::uintptr_t>(from)) % 16 != 0) {
    fault("an asynchronous copy is not aligned");
  }
  Copy copy{to, {}, block->thread().committed_groups};
  if (real) std::memcpy(copy.bytes.data(), from, copy.bytes.size());
  std::memset(to, 0xff, copy.bytes.size());
  block->thread().copies.push_back(copy);
}

void commit_copies() { ++block->thread().committed_groups; }

void await_copies(int pending) {
  Thread& thread = block->thread();
  auto copy = thread.copies.begin();
  for (; copy != thread.copies.end() && copy->group < thread.committed_groups - pending; ++copy) {
    std::memcpy(copy->to, copy->bytes.data(), copy->bytes.size());
  }
  thread.copies.erase(thread.copies.begin(), copy);
}

}  // namespace harness
