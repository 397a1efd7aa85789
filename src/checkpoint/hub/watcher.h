#pragma once

#include <chrono>
#include <thread>
#include <utility>

#include "checkpoint/hub/hub.h"
#include "unspool/error.h"

namespace unspool::hub {

class Cancelled : public Error {
 public:
  Cancelled() : Error("the download was cancelled; the next run resumes it") {}
};

/// Keeps the caller's progress callback informed. Every member throws Cancelled once the callback says to stop.
class Watcher {
 public:
  using Clock = std::chrono::steady_clock;
  static constexpr std::chrono::milliseconds kInterval{50};

  explicit Watcher(ProgressCallback callback) : callback_(std::move(callback)) {}

  /// Reports at once.
  void report(const Progress& progress) {
    progress_ = progress;
    reported_at_ = Clock::now();
    if (callback_ && !callback_(progress_)) throw Cancelled();
  }

  /// These report only where a report is due. Whatever waits calls one of them at least once in each kInterval.
  void advance(std::uint64_t done_bytes) {
    progress_.done_bytes = done_bytes;
    pulse();
  }
  void pulse() {
    if (Clock::now() - reported_at_ >= kInterval) report(progress_);
  }

  void sleep(Clock::duration duration) {
    for (const auto end = Clock::now() + duration; Clock::now() < end; pulse()) std::this_thread::sleep_for(kInterval);
  }

 private:
  ProgressCallback callback_;
  Progress progress_;
  Clock::time_point reported_at_;
};

}  // namespace unspool::hub
