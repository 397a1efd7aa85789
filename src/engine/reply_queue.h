#pragma once

#include <deque>
#include <memory>
#include <span>
#include <string>

#include "engine/job.h"

namespace unspool {

/// Conversations that end in a reply which is not in the prefix cache yet, as jobs that only fill it. Oldest first.
class ReplyQueue {
 public:
  bool empty() const { return jobs_.empty(); }

  /// An engine that is never idle keeps only the latest few.
  void add(std::span<const TokenId> conversation, const std::string& cache_scope);
  std::shared_ptr<Job> take();
  /// For one that a request has interrupted.
  void put_back(std::shared_ptr<Job> job) { jobs_.push_front(std::move(job)); }
  /// Drops those that this request is about to compute itself.
  void drop_repeated(const Settings& request);

 private:
  std::deque<std::shared_ptr<Job>> jobs_;
};

}  // namespace unspool
