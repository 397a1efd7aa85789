#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <optional>

#include "unspool/result.h"

namespace unspool {

class Channel;

struct Event {
  int choice = 0;
  /// What the choice gained since its last event: one token, or several for a reader that fell behind. A choice's last
  /// event carries its finish reason.
  Completion delta;
};

/// A submitted request. The engine never waits for its reader. Dropping it cancels the request, and it may outlive the
/// engine. All calls are thread-safe.
class Stream {
 public:
  explicit Stream(std::shared_ptr<Channel> channel);
  Stream(Stream&& other) noexcept = default;
  Stream& operator=(Stream&& other) noexcept;
  ~Stream();

  /// How many choices the request has, or 0 where it was refused.
  int choices() const;

  /// Waits for the next event, and gives nothing after the last. Throws the Error of a request that failed.
  std::optional<Event> next();
  /// Whether next() would return at once, after waiting at most `timeout` for that.
  bool wait_for_event(std::chrono::milliseconds timeout) const;

  /// Waits for the end, and gives everything, whatever next() has read. Throws the Error of a request that failed.
  Result result() const;
  /// Whether result() would return at once, after waiting at most `timeout` for that.
  bool wait_for_result(std::chrono::milliseconds timeout) const;

  /// Ends unfinished choices now, with FinishReason::kCancelled. The engine drops them before its next step.
  void cancel();

  /// The result without its choices, at once and without throwing. What it says of the prompt is final from the first
  /// event on.
  Result head() const;

  /// Calls `wake` once, as soon as next() would not wait, which may be within this call. It replaces an earlier `wake`.
  /// It usually runs on the engine's thread, so it must be quick and not throw. Dropping the stream withdraws it, but
  /// does not wait for a call that has begun: `wake` must own what it uses.
  void on_change(std::function<void()> wake);
  /// The same, as soon as result() would not wait. A stream has one `wake` of either kind.
  void on_end(std::function<void()> wake);

 private:
  std::shared_ptr<Channel> channel_;
};

}  // namespace unspool
