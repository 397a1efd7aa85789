#pragma once

#include <atomic>
#include <condition_variable>
#include <mutex>
#include <span>
#include <string>
#include <vector>

#include "backend/pooling.h"
#include "unspool/embedding.h"

namespace unspool {

/// What becomes of a row of the program's output.
struct VectorShape {
  /// How many of its values count.
  int used = 0;
  bool normalises = false;
  /// How many of those are given.
  int kept = 0;
};

/// A TextRequest, which its caller fills, the pooler's thread computes, and PendingTexts waits for.
class TextJob {
 public:
  TextJob(const TextRequest& request, const VectorShape& shape);

  // Before the job is posted. Threads may set different texts at once.
  void set_text(std::size_t index, Text text, int truncated_tokens);
  void set_error(std::size_t index, std::exception_ptr error);
  /// Throws the first error, unless the job keeps going. A job without texts ends here.
  void seal();

  // On the pooler's thread.
  /// The next text to run, or null.
  const Text* peek() const { return next_ < texts_.size() && !is_cancelled_ ? &texts_[next_] : nullptr; }
  /// Gives that text's index.
  std::size_t pop();
  int waiting() const { return is_cancelled_ ? 0 : static_cast<int>(texts_.size() - next_); }
  void deliver(std::size_t index, std::span<const float> row);
  /// Does nothing once the job has ended.
  void end(std::exception_ptr failure = nullptr);

  // As in PendingTexts.
  void cancel() { is_cancelled_ = true; }
  bool wait_for(std::chrono::milliseconds timeout);
  void on_end(std::function<void()> wake);
  Embeddings take();

 private:
  void skip_failed();
  void throw_first_error() const;

  VectorShape shape_;
  bool keeps_going_;
  std::string name_;
  /// A text that failed has no tokens.
  std::vector<Text> texts_;
  Embeddings result_;
  std::size_t next_ = 0;
  std::size_t unfinished_ = 0;
  std::atomic<bool> is_cancelled_ = false;

  std::mutex mutex_;
  std::condition_variable ended_;
  bool has_ended_ = false;
  std::exception_ptr failure_;
  std::function<void()> wake_;
};

}  // namespace unspool
