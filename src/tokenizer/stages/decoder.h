#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tokenizer/files/document.h"

namespace unspool::text {

/// What a Decoder remembers of one sequence.
struct DecoderState {
  bool started = false;
  /// The bytes of an unfinished character.
  std::string held;
  /// The present run of byte-fallback tokens is not UTF-8.
  bool broken_run = false;
  /// How many leading characters were stripped, and whether one has been kept since.
  std::int32_t stripped = 0;
  bool past_strip = false;
  /// White space that is dropped if the text ends with it.
  std::string spaces;
};

/// The file's "decoder", made to work one token at a time. Its steps come in the order that can be streamed: rewrites
/// of single tokens, then the joining of bytes into characters, then stripping the start of the whole text.
class Decoder {
 public:
  Decoder() = default;
  explicit Decoder(std::optional<Field> stage);
  /// Joins SentencePiece's pieces, and drops the white space at both ends of the text.
  static Decoder marian(bool has_byte_pieces);

  /// The text that this token completes.
  std::string push(std::string_view token, DecoderState& state) const;
  /// As push(), for the end of a token's bytes(), from the start of a character.
  std::string push_bytes(std::string_view bytes, DecoderState& state) const;
  /// What this token adds in the middle of a text, which may be part of a character.
  std::string bytes(std::string_view token) const;
  /// The text for what is held back.
  std::string flush(DecoderState& state) const;

 private:
  enum class Bytes { kNone, kByteLevel, kFallback, kSentencePiece };

  void add_metaspace(Field step);
  void add_word_piece(Field step);
  std::string strip(std::string text, DecoderState& state) const;

  std::vector<std::function<void(std::string& token, bool is_first)>> rewrites_;
  Bytes bytes_ = Bytes::kNone;
  std::string strip_character_;
  std::int32_t strip_count_ = 0;
  bool trims_ = false;
};

}  // namespace unspool::text
