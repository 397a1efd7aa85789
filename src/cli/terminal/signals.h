#pragma once

#include <functional>
#include <mutex>

namespace unspool::cli {

/// From now on Ctrl-C and SIGTERM end the process at once, whatever it is doing, but between two results. Nothing needs
/// cleaning up: results are written as they finish, and downloads resume. Call it before any thread starts.
void watch_signals();

/// While it lives, the first Ctrl-C or SIGTERM runs `action` instead, on the watching thread. A second one ends the
/// process.
class SignalAction {
 public:
  explicit SignalAction(std::function<void()> action);
  ~SignalAction();
  SignalAction(const SignalAction&) = delete;
  SignalAction& operator=(const SignalAction&) = delete;

 private:
  std::function<void()> action_;
  const std::function<void()>* outer_;
};

/// While it lives, every Ctrl-C runs `action` on the watching thread, and does nothing else. There is one at a time.
class InterruptAction {
 public:
  explicit InterruptAction(std::function<void()> action);
  ~InterruptAction();
  InterruptAction(const InterruptAction&) = delete;
  InterruptAction& operator=(const InterruptAction&) = delete;

 private:
  std::function<void()> action_;
};

/// Held while a result is written.
std::timed_mutex& output_mutex();

/// Ends the process as the signal would have, which tells a calling shell to stop too.
[[noreturn]] void die_by(int signal);

}  // namespace unspool::cli
