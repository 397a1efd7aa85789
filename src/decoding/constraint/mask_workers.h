#pragma once

#include <array>
#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

namespace unspool {

/// Two groups of threads, so that a quick mask does not queue behind slow ones. They start with their first task.
class MaskWorkers {
 public:
  MaskWorkers() = default;
  MaskWorkers(const MaskWorkers&) = delete;
  MaskWorkers& operator=(const MaskWorkers&) = delete;
  /// Drops the tasks that have not begun.
  ~MaskWorkers();

  void post(std::function<void()> task, bool is_slow);

 private:
  struct Group {
    std::deque<std::function<void()>> tasks;
    std::condition_variable has_task;
    std::vector<std::thread> threads;
  };

  void work(Group& group);

  std::mutex mutex_;
  bool closing_ = false;
  std::array<Group, 2> groups_;
};

}  // namespace unspool
