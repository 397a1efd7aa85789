#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <exception>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <vector>

#include "backend/step.h"
#include "decoding/reply/reply_delta.h"
#include "unspool/stream.h"

namespace unspool {

using Clock = std::chrono::steady_clock;

/// Carries one request's result from the step loop to its reader. There is no queue to fill up: the result grows in
/// place, and an event is the part of it that the reader has not seen.
class Channel {
 public:
  /// Raised on cancel(), so that the loop need not look at every request in every step.
  using CancelFlag = std::shared_ptr<std::atomic<bool>>;

  enum class Awaited { kEvent, kEnd };

  /// `start` holds the prompt, the seed and the empty choices.
  Channel(Result start, Clock::time_point submitted, CancelFlag cancel_flag);
  /// For a request that was refused.
  explicit Channel(std::exception_ptr error);

  // The loop's side. All of these do nothing once the request has ended.
  void add_cached_tokens(int tokens);
  void add_prompt_scores(std::span<const Choice> scores);
  /// A blocked token adds only its delta and its reason.
  void add_token(int choice, const Choice& token, const ReplyDelta& delta, FinishReason reason);
  /// For a search, whose tokens are added only once they are settled.
  void time_first_token();
  /// Comes before the choice's last token.
  void set_beam_score(int choice, float score);
  /// Ends the request, and gives `reason` to the choices that have none.
  void finish(FinishReason reason);
  void fail(std::exception_ptr error);
  bool ended() const;

  /// Calls the reader's `wake`, if what it awaits has come. The calls above leave that to the loop, which does it once
  /// for a whole step, and while it holds no lock.
  void wake_reader();

  // The reader's side, as in Stream.
  int choices() const { return static_cast<int>(cursors_.size()); }
  std::optional<Event> next();
  bool wait_for_event(std::chrono::milliseconds timeout);
  Result result();
  bool wait_for_result(std::chrono::milliseconds timeout);
  void cancel();
  Result head() const;
  void arm(std::function<void()> wake, Awaited awaited);
  /// Cancels without waking the reader.
  void abandon();

 private:
  /// How much of a choice its events have covered.
  struct Cursor {
    std::size_t tokens = 0;
    std::size_t text = 0;
    std::size_t reasoning = 0;
    /// The calls that have begun, and the bytes of the last one's arguments.
    std::size_t calls = 0;
    std::size_t arguments = 0;
    bool finished = false;
  };

  std::optional<std::size_t> unread_choice() const;
  double elapsed_ms() const;
  void end(std::unique_lock<std::mutex>& lock);

  mutable std::mutex mutex_;
  /// Two, so that a reader who waits for the whole result costs the loop no wake-up for each token.
  std::condition_variable changed_, done_;
  Result result_;
  std::vector<Cursor> cursors_;
  std::exception_ptr error_;
  bool ended_ = false;
  Clock::time_point submitted_;
  CancelFlag cancel_flag_;
  std::function<void()> wake_;
  Awaited awaited_ = Awaited::kEvent;
};

}  // namespace unspool
