#pragma once

#include <cstdint>
#include <map>
#include <mutex>
#include <string>

namespace unspool::server {

/// Counts the prompts that the engine has been given and has not finished. All calls are thread-safe.
class QueuePlaces {
 public:
  /// Returns whether there is room. A client that has none may pass the limit by an eighth, so that another cannot shut
  /// it out by filling the queue.
  bool take(const std::string& client, int places, int limit) {
    const std::lock_guard lock(mutex_);
    const int beyond = by_client_.contains(client) ? 0 : limit / 8;
    if (std::int64_t{taken_} + places - beyond > limit) return false;
    by_client_[client] += places;
    taken_ += places;
    return true;
  }

  void give_back(const std::string& client, int places) {
    const std::lock_guard lock(mutex_);
    const auto held = by_client_.find(client);
    if (held == by_client_.end()) return;
    taken_ -= places;
    held->second -= places;
    if (held->second == 0) by_client_.erase(held);
  }

  int taken() const {
    const std::lock_guard lock(mutex_);
    return taken_;
  }

 private:
  mutable std::mutex mutex_;
  std::map<std::string, int> by_client_;
  int taken_ = 0;
};

}  // namespace unspool::server
