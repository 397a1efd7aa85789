#include "cli/terminal/signals.h"

#include <unistd.h>

#include <chrono>
#include <csignal>
#include <thread>
#include <utility>

#include "cli/terminal/console.h"

namespace unspool::cli {
namespace {

std::mutex action_mutex;
const std::function<void()>* current_action = nullptr;
const std::function<void()>* interrupt_action = nullptr;

bool run_if_set(const std::function<void()>* const& action) {
  const std::lock_guard lock(action_mutex);
  if (action != nullptr) (*action)();
  return action != nullptr;
}

}  // namespace

SignalAction::SignalAction(std::function<void()> action) : action_(std::move(action)) {
  const std::lock_guard lock(action_mutex);
  outer_ = std::exchange(current_action, &action_);
}

SignalAction::~SignalAction() {
  const std::lock_guard lock(action_mutex);
  current_action = outer_;
}

InterruptAction::InterruptAction(std::function<void()> action) : action_(std::move(action)) {
  const std::lock_guard lock(action_mutex);
  interrupt_action = &action_;
}

InterruptAction::~InterruptAction() {
  const std::lock_guard lock(action_mutex);
  interrupt_action = nullptr;
}

void watch_signals() {
  // A closed pipe and a file over its size limit become errors of write().
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);

  sigset_t watched;
  sigemptyset(&watched);
  sigaddset(&watched, SIGINT);
  sigaddset(&watched, SIGTERM);
  pthread_sigmask(SIG_BLOCK, &watched, nullptr);
  std::thread([watched] {
    int signal = 0;
    do {
      sigwait(&watched, &signal);
    } while (signal == SIGINT && run_if_set(interrupt_action));
    if (run_if_set(current_action)) sigwait(&watched, &signal);
    // A pipe that nobody reads may hold a write for ever.
    const std::unique_lock between_results(output_mutex(), std::chrono::milliseconds(250));
    leave_terminal();
    die_by(signal);
  }).detach();
}

std::timed_mutex& output_mutex() {
  static std::timed_mutex mutex;
  return mutex;
}

void die_by(int signal) {
  std::signal(signal, SIG_DFL);
  sigset_t only;
  sigemptyset(&only);
  sigaddset(&only, signal);
  pthread_sigmask(SIG_UNBLOCK, &only, nullptr);
  std::raise(signal);
  _exit(128 + signal);  // A container's first process does not die by default.
}

}  // namespace unspool::cli
