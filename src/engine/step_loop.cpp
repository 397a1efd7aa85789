#include "engine/step_loop.h"

#include <string>
#include <utility>

#include "unspool/error.h"

namespace unspool {

StepLoop::StepLoop(std::unique_ptr<Backend> backend, const Scheduler::Limits& limits, Speculator speculator)
    : core_(std::move(backend), limits, std::move(speculator)), thread_([this] { run(); }) {}

StepLoop::~StepLoop() {
  {
    const std::lock_guard lock(mutex_);
    closing_ = true;
  }
  has_mail_.notify_one();
  thread_.join();
}

void StepLoop::post(std::vector<std::shared_ptr<Job>> jobs) {
  {
    const std::lock_guard lock(mutex_);
    for (std::shared_ptr<Job>& job : jobs) {
      if (failure_) {
        job->channel().fail(failure_);
      } else {
        arrivals_.push_back(std::move(job));
      }
    }
  }
  has_mail_.notify_one();
}

EngineStats StepLoop::stats() const {
  const std::lock_guard lock(mutex_);
  EngineStats stats = core_.stats();
  stats.waiting_sequences += static_cast<int>(arrivals_.size());
  return stats;
}

bool StepLoop::failed() const {
  const std::lock_guard lock(mutex_);
  return failure_ != nullptr;
}

void StepLoop::run() {
  try {
    while (read_mail()) core_.turn();
    core_.cancel_all();
    while (!core_.idle()) core_.turn();
  } catch (const std::exception& error) {
    fail_all(error.what());
  }
}

// Waits while there is nothing to do. Returns false once the loop must end.
bool StepLoop::read_mail() {
  std::unique_lock lock(mutex_);
  has_mail_.wait(lock, [&] { return closing_ || !arrivals_.empty() || !core_.idle(); });
  const bool goes_on = !closing_;
  // The flag is lowered first: a job that is cancelled from here on raises it again.
  const bool any_cancelled = cancel_flag_->exchange(false);
  for (const std::shared_ptr<Job>& job : arrivals_) {
    if (!job->channel().ended()) core_.add(job);
  }
  arrivals_.clear();
  lock.unlock();
  if (any_cancelled) core_.drop_ended();
  return goes_on;
}

void StepLoop::fail_all(const char* reason) {
  std::unique_lock lock(mutex_);
  failure_ = std::make_exception_ptr(Error(std::string("the device failed: ") + reason));
  const std::vector<std::shared_ptr<Job>> jobs = std::exchange(arrivals_, {});
  lock.unlock();  // A reader that is woken may call the engine.
  core_.fail_all(failure_);
  for (const std::shared_ptr<Job>& job : jobs) {
    job->channel().fail(failure_);
    job->channel().wake_reader();
  }
}

}  // namespace unspool
