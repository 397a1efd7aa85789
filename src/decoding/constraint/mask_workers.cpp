#include "decoding/constraint/mask_workers.h"

#include <algorithm>
#include <utility>

namespace unspool {

MaskWorkers::~MaskWorkers() {
  {
    const std::lock_guard lock(mutex_);
    closing_ = true;
  }
  for (Group& group : groups_) {
    group.has_task.notify_all();
    for (std::thread& thread : group.threads) thread.join();
  }
}

void MaskWorkers::post(std::function<void()> task, bool is_slow) {
  Group& group = groups_[is_slow ? 1 : 0];
  {
    const std::lock_guard lock(mutex_);
    group.tasks.push_back(std::move(task));
    if (group.threads.empty()) {
      const unsigned count = std::clamp(std::thread::hardware_concurrency() / (is_slow ? 4 : 2), 2U, 8U);
      while (group.threads.size() < count) group.threads.emplace_back([this, &group] { work(group); });
    }
  }
  group.has_task.notify_one();
}

void MaskWorkers::work(Group& group) {
  while (true) {
    std::unique_lock lock(mutex_);
    group.has_task.wait(lock, [&] { return closing_ || !group.tasks.empty(); });
    if (closing_) return;
    const std::function<void()> task = std::move(group.tasks.front());
    group.tasks.pop_front();
    lock.unlock();
    task();
  }
}

}  // namespace unspool
