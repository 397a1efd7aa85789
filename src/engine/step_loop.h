#pragma once

#include <condition_variable>
#include <exception>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "engine/engine_core.h"

namespace unspool {

/// The one thread that owns an EngineCore, and the mailbox through which other threads reach it.
class StepLoop {
 public:
  StepLoop(std::unique_ptr<Backend> backend, const Scheduler::Limits& limits, Speculator speculator);
  /// Cancels every job.
  ~StepLoop();
  StepLoop(const StepLoop&) = delete;
  StepLoop& operator=(const StepLoop&) = delete;

  /// The jobs arrive before the same step.
  void post(std::vector<std::shared_ptr<Job>> jobs);

  const Channel::CancelFlag& cancel_flag() const { return cancel_flag_; }
  EngineStats stats() const;
  bool failed() const;

 private:
  void run();
  bool read_mail();
  void fail_all(const char* reason);

  EngineCore core_;
  Channel::CancelFlag cancel_flag_ = std::make_shared<std::atomic<bool>>(false);

  mutable std::mutex mutex_;
  std::condition_variable has_mail_;
  std::vector<std::shared_ptr<Job>> arrivals_;
  bool closing_ = false;
  std::exception_ptr failure_;

  /// Last, so that it starts once the rest exists.
  std::thread thread_;
};

}  // namespace unspool
