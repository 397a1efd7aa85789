#include "server/workers.h"

#include <algorithm>
#include <utility>

namespace unspool::server {

Workers::Workers(int threads) : large_places_(std::max(threads - 1, 1)) {
  try {
    for (int i = 0; i < threads; ++i) threads_.emplace_back([this] { work(); });
  } catch (...) {
    finish();
    throw;
  }
}

Workers::~Workers() { finish(); }

void Workers::add(std::function<void()> task, std::size_t bytes) {
  {
    const std::lock_guard lock(mutex_);
    jobs_.push_back({std::move(task), bytes});
  }
  changed_.notify_one();
}

std::size_t Workers::waiting() const {
  const std::lock_guard lock(mutex_);
  return jobs_.size();
}

void Workers::finish() {
  {
    const std::lock_guard lock(mutex_);
    finishing_ = true;
  }
  changed_.notify_all();
  for (std::thread& thread : threads_) thread.join();
  threads_.clear();
}

std::deque<Workers::Job>::iterator Workers::next_job() {
  const auto oldest = large_places_ > 0 ? jobs_.begin() : std::ranges::find_if_not(jobs_, &Job::is_large);
  return takes_oldest_ ? oldest : std::ranges::min_element(oldest, jobs_.end(), {}, &Job::bytes);
}

// A large task that has to wait is taken by the thread that ends another, also while the rest are finishing.
void Workers::work() {
  std::unique_lock lock(mutex_);
  for (;;) {
    const auto next = next_job();
    if (next == jobs_.end()) {
      if (finishing_) return;
      changed_.wait(lock);
      continue;
    }
    Job job = std::move(*next);
    jobs_.erase(next);
    takes_oldest_ = !takes_oldest_;
    const int places = job.is_large() ? 1 : 0;
    large_places_ -= places;
    if (!jobs_.empty()) changed_.notify_one();
    lock.unlock();
    std::exchange(job.task, nullptr)();
    lock.lock();
    large_places_ += places;
  }
}

}  // namespace unspool::server
