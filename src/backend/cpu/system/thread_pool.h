#pragma once

#include <atomic>
#include <cstdint>
#include <exception>
#include <mutex>
#include <thread>
#include <vector>

namespace unspool::cpu {

/// Consecutive items of a job, and the thread that took them.
struct Share {
  int begin = 0;
  int end = 0;
  /// Below ThreadPool::size().
  int thread = 0;
};

/// Runs loops of a few microseconds and up on several threads, the caller's included.
///
/// Threads take shares as they come for them, and a job ends when its items are done, not when every thread has seen
/// it. So on a busy machine a thread that is not running holds nobody up, unless it was stopped inside a share.
class ThreadPool {
 public:
  explicit ThreadPool(int threads);
  ~ThreadPool();
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;

  int size() const { return size_; }

  /// Calls body(Share) until items [0, count) are covered. Every share but the last is a multiple of `grain` items.
  /// Rethrows one of the exceptions that the calls threw. One thread at a time may call this.
  template <class Body>
  void run(int count, int grain, const Body& body) {
    if (count <= 0) return;
    if (count <= grain || size_ == 1) return body(Share{0, count, 0});
    run({&body, [](const void* erased, Share share) { (*static_cast<const Body*>(erased))(share); }, count, grain});
  }

 private:
  struct Job {
    const void* body = nullptr;
    void (*call)(const void*, Share) = nullptr;
    int count = 0;
    int grain = 1;
  };

  void run(const Job& job);
  void take_shares(int thread);
  void serve(int thread);
  void stop();

  const int size_;
  std::vector<std::thread> workers_;
  std::mutex failure_mutex_;
  std::exception_ptr failure_;

  /// Only a thread that holds a share may read job_, since only then can the job not end.
  alignas(64) Job job_;
  std::atomic<int> unclaimed_grains_ = 0;
  std::atomic<bool> stopping_ = false;
  alignas(64) std::atomic<int> unfinished_grains_ = 0;
  std::atomic<bool> caller_asleep_ = false;
  alignas(64) std::atomic<int> sleepers_ = 0;
  std::atomic<int> wake_calls_ = 0;
};

}  // namespace unspool::cpu
