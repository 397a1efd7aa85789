#pragma once

#include <memory>
#include <optional>
#include <span>

#include "cli/arguments.h"
#include "cli/batch/prompt_file.h"
#include "cli/io/output.h"

namespace unspool::cli {

/// What became of one text.
struct TextResult {
  std::span<const float> values;
  int truncated_tokens = 0;
  /// Set in place of the rest.
  std::optional<InputError> error;
};

/// Where the results of embed or rerank go, and what an interrupted run left there. Each entry meets take() in turn,
/// and later add() in the same order, unless it is kept. Every misfit of earlier results is an InputError.
class TextSink {
 public:
  enum class Turn {
    kNew,
    /// It has an earlier result, and runs again: as a check, or because it had failed.
    kAgain,
    kKept,
  };

  virtual ~TextSink() = default;

  /// Whether a blank line among others is a text, because the results have no other way to tell their lines.
  virtual bool takes_blank_lines() const = 0;
  virtual Turn take(const Entry& entry) = 0;
  /// Returns whether that result is news.
  virtual bool add(const Entry& entry, const TextResult& result) = 0;
  /// Writes what was added.
  virtual void flush() = 0;
  virtual void finish() = 0;
};

/// What follows a JSON line's index and id.
std::string json_members(const TextResult& result, bool is_score);

std::unique_ptr<TextSink> json_lines_sink(const Arguments& arguments, const PromptFile& input, Output& output);
std::unique_ptr<TextSink> npy_sink(const Arguments& arguments, const PromptFile& input, Output& output, int width);

}  // namespace unspool::cli
