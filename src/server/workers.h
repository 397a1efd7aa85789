#pragma once

#include <condition_variable>
#include <cstddef>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

namespace unspool::server {

/// A fixed set of threads that take tasks in order. Tasks must not throw. Unlike Asio's thread_pool, it tells
/// how many tasks wait, which the log needs.
class Workers {
 public:
  explicit Workers(int threads);
  ~Workers();

  void add(std::function<void()> task);
  std::size_t waiting() const;
  /// Runs the tasks that are left, and ends the threads.
  void finish();

 private:
  void work();

  mutable std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::function<void()>> tasks_;
  bool finishing_ = false;
  std::vector<std::thread> threads_;
};

}  // namespace unspool::server
