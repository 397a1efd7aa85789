#pragma once

#include <condition_variable>
#include <cstddef>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

namespace unspool::server {

/// A fixed set of threads. They take the oldest task and the smallest in turn, and large tasks leave one thread free,
/// so that a small one never waits for them. Tasks of one size start in order. They must not throw.
class Workers {
 public:
  static constexpr std::size_t kMostSmallBytes = 64 << 10;

  explicit Workers(int threads);
  ~Workers();

  /// `bytes` is about how much text the task reads or writes.
  void add(std::function<void()> task, std::size_t bytes = 0);
  std::size_t waiting() const;
  /// Runs the tasks that are left, and ends the threads.
  void finish();

 private:
  struct Job {
    std::function<void()> task;
    std::size_t bytes = 0;

    bool is_large() const { return bytes > kMostSmallBytes; }
  };

  void work();
  /// The end where none may start.
  std::deque<Job>::iterator next_job();

  mutable std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Job> jobs_;
  /// How many more large tasks may run.
  int large_places_;
  bool takes_oldest_ = false;
  bool finishing_ = false;
  std::vector<std::thread> threads_;
};

}  // namespace unspool::server
