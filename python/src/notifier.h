#pragma once

#include <sys/eventfd.h>
#include <unistd.h>

#include <cerrno>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <system_error>
#include <utility>
#include <vector>

#include "base/fail.h"

namespace unspool::python {

/// Tells an event loop which of its waiters may go on, from any thread and without the GIL.
class Notifier {
 public:
  int fileno() const { return state_->descriptor; }

  /// A function that notifies `ticket`. It may outlive the notifier.
  std::function<void()> callback_for(std::uint64_t ticket) const {
    return [state = state_, ticket] {
      const std::lock_guard lock(state->mutex);
      if (state->tickets.empty()) eventfd_write(state->descriptor, 1);
      state->tickets.push_back(ticket);
    };
  }

  /// The tickets that were notified. The descriptor is readable while there are any.
  std::vector<std::uint64_t> take() {
    const std::lock_guard lock(state_->mutex);
    eventfd_t count = 0;
    eventfd_read(state_->descriptor, &count);
    return std::exchange(state_->tickets, {});
  }

 private:
  struct State {
    State() {
      if (descriptor < 0) fail("cannot make an eventfd: {}", std::generic_category().message(errno));
    }
    ~State() { close(descriptor); }

    int descriptor = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    std::mutex mutex;
    std::vector<std::uint64_t> tickets;
  };

  std::shared_ptr<State> state_ = std::make_shared<State>();
};

}  // namespace unspool::python
