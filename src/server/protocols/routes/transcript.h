#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "server/protocols/json_writer.h"
#include "server/protocols/routes/alignment.h"
#include "unspool/result.h"
#include "unspool/tokenizer.h"

namespace unspool::server {

/// A token's text where that is UTF-8, and otherwise its bytes in hexadecimal or its id.
std::string token_name(const std::optional<Tokenizer>& tokenizer, TokenId id);

/// A text and its tokens, with each token's place in it: a choice as it grows, or an echoed prompt.
class Transcript {
 public:
  struct Options {
    /// The characters before this text, from which OpenAI's offsets count.
    std::int64_t first_character = 0;
    /// The prompt, if it was healed, so that the first tokens may start within it. It outlives the transcript.
    std::string_view typed;
    /// The first token has no score, and special tokens may be spelled out in the text.
    bool is_prompt = false;
    bool shows_special = false;
  };

  /// `tokenizer` outlives the transcript.
  Transcript(const std::optional<Tokenizer>& tokenizer, Options options);

  void add(const Completion& delta);

  const Completion& whole() const { return whole_; }
  bool finished() const { return whole_.finish_reason != FinishReason::kUnfinished; }
  /// How many tokens have their place. The others wait for text that is held back, or for the end.
  std::size_t placed() const { return places_.size(); }
  std::size_t byte_of(std::size_t token) const { return places_[token].byte; }

  /// These write one item of each of OpenAI's four arrays.
  void write_name(JsonWriter& json, std::size_t token) const;
  void write_logprob(JsonWriter& json, std::size_t token) const;
  void write_alternatives(JsonWriter& json, std::size_t token) const;
  void write_offset(JsonWriter& json, std::size_t token) const;

 private:
  struct Place {
    std::size_t byte = 0;
    std::int64_t character = 0;
  };

  bool place_next();
  std::string visible_bytes(TokenId id) const;
  std::string name_of(TokenId id) const { return token_name(*tokenizer_, id); }
  std::optional<std::size_t> score_index(std::size_t token) const;

  const std::optional<Tokenizer>* tokenizer_;
  Options options_;
  Completion whole_;
  Aligner aligner_;
  std::vector<Place> places_;
  /// Of the last token that starts in this text.
  Place last_;
  /// What the next tokens still have to repeat of the prompt.
  std::string_view retyped_;
};

}  // namespace unspool::server
