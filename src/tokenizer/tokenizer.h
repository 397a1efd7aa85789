#pragma once

// Turns text into token ids and back, with the results of Hugging Face's tokenizers. Other folders need only this
// header.
//
// A Tokenizer wraps a Pipeline (pipeline.h), which encodes in this order: it cuts out the added tokens, normalises the
// text between them, splits that into words, gives each word to a model, and puts the post-processor's ids around the
// result. Its decoder goes the other way, one token at a time.
//
//   files/   reads a folder's vocabulary and configs, and knows the stages of transformers' classes
//   gguf/    the same for the keys of a GGUF file
//   stages/  the added tokens, the normaliser, the pre-tokenizer, the post-processor and the decoder
//   models/  from a word to its ids: BPE, Unigram, WordPiece, and Marian's SentencePiece
//   regex/   the stages' patterns, translated for PCRE2

#include <cstddef>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/utf8.h"
#include "unspool/token.h"

namespace unspool::text {

struct Pipeline;
struct DecoderState;
struct GgufVocabulary;
struct PairFrame;

struct EncodeOptions {
  /// Adds the post-processor's tokens, such as Llama's leading `<s>`. Added tokens that the text itself spells are
  /// recognised either way.
  bool add_special_tokens = true;
  /// The text is in the language that the model writes, not the one that it reads. Only Marian tells them apart.
  bool target = false;
};

/// For one of several texts that make up a prompt.
struct PieceOptions {
  /// It goes on from other text, and so gets none of the leading space that some tokenizers add.
  bool continues = false;
  /// The names of special tokens, and of `markers`, are text like any other.
  bool plain = false;
  std::span<const TokenId> markers;
  /// Where set, those names are text only where they overlap one of these stretches, which are in order.
  std::optional<std::span<const Span>> untrusted;
};

struct Piece {
  std::vector<TokenId> ids;
  /// How many of them belong to the last word that the text was cut into before merging.
  std::size_t last_word = 0;
};

/// Throws InputError, giving the byte offset.
void check_utf8(std::string_view text);

/// A model's tokenizer. It never changes once loaded: copies share one set of tables, and any number of threads may use
/// it at once.
class Tokenizer {
 public:
  /// The tokenizer that transformers' AutoTokenizer makes of the folder's configs and of tokenizer.json; source.spm,
  /// target.spm and vocab.json; spiece.model; vocab.txt; or vocab.json and merges.txt. Nothing where it has none of
  /// them, or the last three kinds only for a class of tokenizer that is not implemented. Throws InputError as
  /// from_file does.
  static std::optional<Tokenizer> from_folder(const std::filesystem::path& folder);
  /// Reads a `tokenizer.json`. Throws InputError, naming the file and the field, for what is malformed or not
  /// implemented.
  static Tokenizer from_file(const std::filesystem::path& path);
  /// As from_file, with `origin` as the name in messages.
  static Tokenizer from_json(std::string_view json, std::string_view origin);
  /// Throws InputError, naming the file and the key, for what is malformed or not implemented.
  static Tokenizer from_gguf(const GgufVocabulary& vocabulary);

  /// Throws InputError, giving the byte offset, where the text is not UTF-8.
  std::vector<TokenId> encode(std::string_view text, EncodeOptions options = {}) const;

  /// Takes valid UTF-8, and adds no tokens around it.
  Piece encode_piece(std::string_view text, const PieceOptions& options) const;
  /// What encode() puts before and after every text.
  std::span<const TokenId> opening() const;
  std::span<const TokenId> closing() const;
  /// Null where the model's files lay out a pair in a way that is not implemented.
  const PairFrame* pair_frame() const;
  /// The eos_token, if the model's files name one.
  std::optional<TokenId> end_token() const;
  /// Keys such as "bos_token", with the texts that the model's files give them.
  std::span<const std::pair<std::string, std::string>> named_tokens() const;

  /// An added token, or one of the vocabulary that has an angle bracket in its name.
  std::optional<TokenId> find_marker(std::string_view name) const;

  /// What a StreamDecoder without a prompt gives for these ids, joined and flushed. They are the target language's.
  std::string decode(std::span<const TokenId> ids, bool shows_special = false) const;

  /// What a token adds in the middle of a text, which may be part of a character. A special token gives its name.
  std::string token_bytes(TokenId id) const;
  /// Whether decoding leaves the token out.
  bool is_special(TokenId id) const;
  /// Whether the token is cut out of a text whole, before the rest is split into words.
  bool is_added(TokenId id) const;

  /// One more than the highest id that can be decoded, added tokens included.
  std::size_t id_count() const;

 private:
  friend class StreamDecoder;
  explicit Tokenizer(std::shared_ptr<const Pipeline> pipeline);

  std::shared_ptr<const Pipeline> pipeline_;
};

/// Turns one sequence's ids into text as they arrive. Every result is valid UTF-8: the bytes of an unfinished character
/// are held back, and bytes that cannot form one become U+FFFD. Special tokens and ids without text (negative, unused
/// or beyond id_count) give nothing. It keeps the tokenizer's tables alive, and serves one thread at a time.
class StreamDecoder {
 public:
  /// Continues `prompt`, whose own text is not returned. A leading space that a SentencePiece-style decoder would strip
  /// from the start of a text therefore survives. A character that the prompt leaves unfinished is returned whole.
  /// With `shows_special`, a special token gives its name.
  explicit StreamDecoder(const Tokenizer& tokenizer, std::span<const TokenId> prompt = {}, bool shows_special = false);
  StreamDecoder(StreamDecoder&& other) noexcept;
  StreamDecoder& operator=(StreamDecoder&& other) noexcept;
  ~StreamDecoder();

  /// The text that this id completes, which may be empty.
  std::string push(TokenId id);

  /// As push(), for the end of a token's bytes, from the start of a character.
  std::string push_bytes(std::string_view bytes);

  /// Ends the sequence, and gives what was held back.
  std::string flush();

 private:
  std::shared_ptr<const Pipeline> pipeline_;
  std::unique_ptr<DecoderState> state_;
  /// Set where special tokens are shown.
  std::optional<Tokenizer> names_;
};

}  // namespace unspool::text
