#include "engine/channel.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <utility>

#include "decoding/reply/json_stream.h"

namespace unspool {
namespace {

template <class Items>
Items tail(const Items& items, std::size_t first) {
  return Items(items.begin() + static_cast<std::ptrdiff_t>(std::min(first, items.size())), items.end());
}

std::vector<ToolCall> unread_calls(const std::vector<ToolCall>& calls, std::size_t begun, std::size_t arguments) {
  std::vector<ToolCall> pieces = tail(calls, begun);
  if (begun == 0 || calls[begun - 1].arguments.size() == arguments) return pieces;
  const ToolCall& last = calls[begun - 1];
  pieces.insert(pieces.begin(),
                {.id = {}, .name = {}, .arguments = last.arguments.substr(arguments), .index = last.index});
  return pieces;
}

// Even a wait of no time sleeps in the kernel, and on waking takes a core from the model.
template <class Ready>
bool wait_briefly(std::condition_variable& signal, std::unique_lock<std::mutex>& lock,
                  std::chrono::milliseconds timeout, Ready ready) {
  return timeout.count() <= 0 ? ready() : signal.wait_for(lock, timeout, ready);
}

}  // namespace

Channel::Channel(Result start, Clock::time_point submitted, CancelFlag cancel_flag)
    : result_(std::move(start)),
      cursors_(result_.choices.size()),
      submitted_(submitted),
      cancel_flag_(std::move(cancel_flag)) {}

Channel::Channel(std::exception_ptr error) { fail(std::move(error)); }

void Channel::add_cached_tokens(int tokens) {
  const std::lock_guard lock(mutex_);
  if (!ended_) result_.cached_tokens += tokens;
}

void Channel::add_prompt_scores(std::span<const Choice> scores) {
  const std::lock_guard lock(mutex_);
  if (ended_) return;
  for (const Choice& score : scores) {
    result_.prompt_logprobs.push_back(score.logprob);
    if (!score.alternatives.empty()) result_.prompt_top_logprobs.push_back(score.alternatives);
  }
}

void Channel::add_token(int choice, const Choice& token, const ReplyDelta& delta, FinishReason reason) {
  std::unique_lock lock(mutex_);
  if (ended_) return;
  if (result_.timings.first_token_ms == 0) result_.timings.first_token_ms = elapsed_ms();
  Completion& completion = result_.choices[choice];
  completion.text += delta.text;
  completion.reasoning += delta.reasoning;
  for (const ToolCall& piece : delta.calls) {
    if (piece.index == std::ssize(completion.tool_calls)) {
      completion.tool_calls.push_back(piece);
    } else {
      completion.tool_calls.back().arguments += piece.arguments;
    }
  }
  completion.stop_string = delta.stop_string;
  if (!token.blocked) {
    completion.token_ids.push_back(token.token);
    completion.logprobs.push_back(token.logprob);
    if (!token.alternatives.empty()) completion.top_logprobs.push_back(token.alternatives);
  }
  completion.finish_reason = reason;
  lock.unlock();
  changed_.notify_all();
}

void Channel::time_first_token() {
  const std::lock_guard lock(mutex_);
  if (!ended_) result_.timings.first_token_ms = elapsed_ms();
}

void Channel::set_beam_score(int choice, float score) {
  const std::lock_guard lock(mutex_);
  if (!ended_) result_.choices[choice].beam_score = score;
}

void Channel::finish(FinishReason reason) {
  std::unique_lock lock(mutex_);
  if (ended_) return;
  for (Completion& completion : result_.choices) {
    if (completion.finish_reason != FinishReason::kUnfinished) continue;
    completion.finish_reason = reason;
    if (completion.tool_calls.empty()) continue;
    std::string& arguments = completion.tool_calls.back().arguments;
    const std::string closing = closing_of(arguments);
    if (!closing.empty()) arguments.append(closing, 0, closing.size() - 1);  // As the parser leaves a call that is cut.
  }
  result_.timings.total_ms = elapsed_ms();
  end(lock);
}

void Channel::fail(std::exception_ptr error) {
  std::unique_lock lock(mutex_);
  if (ended_) return;
  error_ = std::move(error);
  end(lock);
}

bool Channel::ended() const {
  const std::lock_guard lock(mutex_);
  return ended_;
}

void Channel::wake_reader() {
  std::unique_lock lock(mutex_);
  if (!wake_ || !(ended_ || (awaited_ == Awaited::kEvent && unread_choice()))) return;
  const std::function<void()> wake = std::exchange(wake_, nullptr);
  lock.unlock();
  wake();
}

std::optional<Event> Channel::next() {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return ended_ || unread_choice(); });
  const std::optional<std::size_t> choice = unread_choice();
  if (!choice) {
    if (error_) std::rethrow_exception(error_);
    return std::nullopt;
  }
  const Completion& whole = result_.choices[*choice];
  const std::vector<ToolCall>& calls = whole.tool_calls;
  const Cursor from = std::exchange(cursors_[*choice], {.tokens = whole.token_ids.size(),
                                                        .text = whole.text.size(),
                                                        .reasoning = whole.reasoning.size(),
                                                        .calls = calls.size(),
                                                        .arguments = calls.empty() ? 0 : calls.back().arguments.size(),
                                                        .finished = whole.finish_reason != FinishReason::kUnfinished});
  return Event{.choice = static_cast<int>(*choice),
               .delta = {.text = tail(whole.text, from.text),
                         .token_ids = tail(whole.token_ids, from.tokens),
                         .logprobs = tail(whole.logprobs, from.tokens),
                         .top_logprobs = tail(whole.top_logprobs, from.tokens),
                         .finish_reason = whole.finish_reason,
                         .beam_score = cursors_[*choice].finished ? whole.beam_score : std::nullopt,
                         .reasoning = tail(whole.reasoning, from.reasoning),
                         .tool_calls = unread_calls(calls, from.calls, from.arguments),
                         .stop_string = whole.stop_string}};
}

bool Channel::wait_for_event(std::chrono::milliseconds timeout) {
  std::unique_lock lock(mutex_);
  return wait_briefly(changed_, lock, timeout, [&] { return ended_ || unread_choice(); });
}

Result Channel::result() {
  std::unique_lock lock(mutex_);
  done_.wait(lock, [&] { return ended_; });
  lock.unlock();  // Nothing changes any more.
  if (error_) std::rethrow_exception(error_);
  Result result = result_;
  for (Completion& completion : result.choices) {
    for (ToolCall& call : completion.tool_calls) {
      if (!nlohmann::json::accept(call.arguments)) call.arguments += '}';
    }
  }
  return result;
}

bool Channel::wait_for_result(std::chrono::milliseconds timeout) {
  std::unique_lock lock(mutex_);
  return wait_briefly(done_, lock, timeout, [&] { return ended_; });
}

void Channel::cancel() {
  if (ended()) return;
  finish(FinishReason::kCancelled);
  *cancel_flag_ = true;
  wake_reader();
}

Result Channel::head() const {
  const std::lock_guard lock(mutex_);
  Result head = result_;
  head.choices.clear();
  return head;
}

void Channel::arm(std::function<void()> wake, Awaited awaited) {
  {
    // The old one is destroyed outside the lock, since it may own anything.
    const std::lock_guard lock(mutex_);
    std::swap(wake_, wake);
    awaited_ = awaited;
  }
  wake_reader();
}

void Channel::abandon() {
  arm(nullptr, Awaited::kEnd);
  cancel();
}

// The one that is furthest behind, so that a slow reader starves none.
std::optional<std::size_t> Channel::unread_choice() const {
  std::optional<std::size_t> found;
  for (std::size_t i = 0; i < cursors_.size(); ++i) {
    const Completion& whole = result_.choices[i];
    const bool unread = cursors_[i].tokens < whole.token_ids.size() ||
                        (!cursors_[i].finished && whole.finish_reason != FinishReason::kUnfinished);
    if (unread && (!found || cursors_[i].tokens < cursors_[*found].tokens)) found = i;
  }
  return found;
}

double Channel::elapsed_ms() const {
  return std::chrono::duration<double, std::milli>(Clock::now() - submitted_).count();
}

void Channel::end(std::unique_lock<std::mutex>& lock) {
  ended_ = true;
  lock.unlock();
  changed_.notify_all();
  done_.notify_all();
}

}  // namespace unspool
