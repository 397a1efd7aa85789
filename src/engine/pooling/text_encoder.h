#pragma once

#include <memory>
#include <optional>

#include "engine/pooling/text_job.h"
#include "models/pooling/pooled_model.h"
#include "tokenizer/pair_frame.h"
#include "tokenizer/tokenizer.h"

namespace unspool {

/// Turns a request's texts into the tokens that sentence-transformers would feed. Any number of threads may use it.
class TextEncoder {
 public:
  /// A long request is tokenized on up to `threads` threads. Throws InputError for a reranker without a layout of
  /// pairs.
  TextEncoder(const PooledModel& model, std::optional<text::Tokenizer> tokenizer, int context, int threads);

  /// Throws InputError, naming the option or the text.
  std::shared_ptr<TextJob> encode(const TextRequest& request) const;
  /// Of a row of the program's output.
  int width() const { return width_; }

 private:
  /// What the texts of one request share.
  struct Shared {
    int limit = 0;
    bool truncates = false;
    std::string prompt;
    /// Those that pooling leaves out.
    int prompt_tokens = 0;
    std::optional<std::vector<TokenId>> query;
  };

  VectorShape shape_for(const TextOptions& options) const;
  std::string prompt_for(const TextOptions& options) const;
  Shared share(const TextRequest& request) const;
  const text::Tokenizer& tokenizer() const;
  std::vector<TokenId> tokenize(std::string_view text) const;

  void encode_one(const Prompt& input, const Shared& shared, TextJob& job, std::size_t index) const;
  /// How many of `tokens` fit beside `frame` special ones. Throws where some do not, unless they may be cut.
  std::size_t room_for(std::size_t tokens, std::size_t frame, const Shared& shared) const;
  void append_kept(std::span<const TokenId> tokens, std::size_t count, Text& text) const;
  /// Each gives how many tokens it cut.
  std::size_t frame_text(std::span<const TokenId> tokens, bool adds_special, const Shared& shared, Text& text) const;
  std::size_t frame_pair(std::span<const TokenId> document, const Shared& shared, Text& text) const;
  /// Tokens from `second_start` on have the type 1.
  void number_positions(Text& text, std::size_t second_start) const;

  std::optional<text::Tokenizer> tokenizer_;
  Task task_;
  PositionRule positions_;
  SentenceSettings settings_;
  text::PairFrame pair_;
  int vocabulary_;
  int width_;
  int context_;
  int threads_;
};

}  // namespace unspool
