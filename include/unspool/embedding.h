#pragma once

// What an embedding model or a reranker is asked, and what it gives.

#include <chrono>
#include <cstddef>
#include <exception>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "unspool/request.h"

namespace unspool {

struct TextOptions {
  /// Goes before each text, or before a reranker's query, in place of the model's default prompt.
  std::optional<std::string> prompt_prefix;
  /// One of the model's own prompts, such as "query", to go there instead.
  std::string prompt_name;
  /// Cuts a text that is too long, which is otherwise refused. A pair loses tokens from its longer text.
  bool truncate = false;
  /// A lower limit than the context. 0 is none.
  int max_prompt_tokens = 0;
  /// Keeps only so many of a vector's first values, before it is normalised. 0 keeps all.
  int dimensions = 0;
  /// Whether vectors get a length of 1. By default as the model's files say.
  std::optional<bool> normalize;
};

struct TextRequest {
  /// Token ids are taken as they are, without a prompt or special tokens.
  std::vector<Prompt> texts;
  /// For a reranker, which scores each text against it.
  std::optional<std::string> query;
  TextOptions options;
  /// Lets a bad text fail alone, in TextOutcome::error. Otherwise the first one fails the request.
  bool keeps_going = false;
  /// What errors call the list, as in "texts[3]".
  std::string name = "texts";
};

struct TextOutcome {
  /// Those that the model read, and those that TextOptions::truncate cut.
  int tokens = 0;
  int truncated_tokens = 0;
  /// Null, or with TextRequest::keeps_going an Error. The text's values are then NaN.
  std::exception_ptr error;
};

/// A row for each text, in order: its vector, or its one score.
struct Embeddings {
  int width = 0;
  std::vector<float> values;
  std::vector<TextOutcome> texts;

  std::span<const float> row(std::size_t index) const { return std::span(values).subspan(index * width, width); }
};

class TextJob;

/// A TextRequest that is under way. Dropping it cancels what has not started. It may outlive its engine.
class PendingTexts {
 public:
  explicit PendingTexts(std::shared_ptr<TextJob> job);
  PendingTexts(PendingTexts&& other) noexcept;
  PendingTexts& operator=(PendingTexts&& other) noexcept;
  ~PendingTexts();

  /// Whether take() would return at once, after waiting at most `timeout` for that.
  bool wait_for(std::chrono::milliseconds timeout) const;
  /// Calls `wake` once the request has ended: at once on this thread, or later on the engine's, where it must be quick.
  void on_end(std::function<void()> wake);
  /// Waits, and gives the result away. Throws Error where the request failed.
  Embeddings take();

 private:
  std::shared_ptr<TextJob> job_;
};

}  // namespace unspool
