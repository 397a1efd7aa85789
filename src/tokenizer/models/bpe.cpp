#include "tokenizer/models/bpe.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "tokenizer/stages/byte_tokens.h"

namespace unspool::text {
namespace {

/// Returns `model`.
Field refuse_unsupported_settings(Field model) {
  const std::optional<Field> dropout = model.find("dropout");
  if (dropout && dropout->number() != 0) dropout->refuse("is not supported");
  for (const std::string_view key : {"continuing_subword_prefix", "end_of_word_suffix"}) {
    const std::optional<Field> affix = model.find(key);
    if (affix && !affix->string().empty()) affix->refuse("is not supported");
  }
  return model;
}

}  // namespace

/// Takes the starting tokens of a word, and merges them in place at the end of `ids`, as soon as no merge can reach
/// from them to the next.
class Bpe::Merger {
 public:
  Merger(const Bpe& model, std::vector<TokenId>& ids) : model_(model), ids_(ids), begin_(ids.size()) {}

  /// `first` and `last` are the outer characters of the token's text.
  void add(TokenId id, char32_t first, char32_t last) {
    if (!model_.merges_.may_join(std::exchange(last_, last), first)) merge();
    ids_.push_back(id);
  }

  void add(std::optional<TokenId> id) {
    if (!id) return;
    const std::string_view text = model_.vocabulary_.text(*id).value_or("");
    add(*id, text.empty() ? 0 : first_character(text).code, text.empty() ? 0 : last_character(text).code);
  }

  void merge() {
    begin_ += model_.merges_.apply(std::span(ids_).subspan(begin_));
    ids_.resize(begin_);
  }

 private:
  const Bpe& model_;
  std::vector<TokenId>& ids_;
  std::size_t begin_;
  char32_t last_ = 0;
};

Bpe::Bpe(Field tokens, Field merges, const Settings& settings)
    : vocabulary_(Vocabulary::load(tokens)), merges_(merges, vocabulary_) {
  configure(settings);
}

Bpe::Bpe(Vocabulary vocabulary, Merges merges, const Settings& settings)
    : vocabulary_(std::move(vocabulary)), merges_(std::move(merges)) {
  configure(settings);
}

void Bpe::configure(const Settings& settings) {
  fuse_unknown_ = settings.fuse_unknown;
  ignore_merges_ = settings.ignore_merges;
  if (!settings.unknown.empty()) unknown_id_ = vocabulary_.find(settings.unknown);
  for (std::size_t code = 0; code < character_ids_.size(); ++code) {
    std::string character;
    append_character(character, code);
    character_ids_[code] = vocabulary_.find(character);
  }
  if (!settings.byte_fallback) return;
  for (std::size_t byte = 0; byte < byte_ids_.size(); ++byte) {
    byte_ids_[byte] = vocabulary_.find(byte_fallback_token(byte));
  }
}

Bpe::Bpe(Field model)
    : Bpe{refuse_unsupported_settings(model)["vocab"],
          model["merges"],
          {.fuse_unknown = model.flag("fuse_unk", false), .byte_fallback = model.flag("byte_fallback", false)}} {
  ignore_merges_ = model.flag("ignore_merges", false);
  if (const std::optional<Field> unknown = model.find("unk_token")) {
    unknown_id_ = vocabulary_.find(unknown->string());
    if (!unknown_id_) unknown->refuse(fmt::format("\"{}\" is not in the vocabulary", unknown->string()));
  }
}

void Bpe::encode(const Words& words, std::vector<TokenId>& ids) const {
  for (const Span span : words.spans()) {
    const std::string_view word = span.of(words.text());
    if (const std::optional<TokenId> whole = ignore_merges_ ? vocabulary_.find(word) : std::nullopt) {
      ids.push_back(*whole);
    } else {
      encode_word(word, ids);
    }
  }
}

void Bpe::encode_word(std::string_view word, std::vector<TokenId>& ids) const {
  Merger merger(*this, ids);
  // As in `tokenizers`, the unknown token waits for the next known character: byte tokens pass ahead of it.
  bool unknown_waits = false;
  while (!word.empty()) {
    const auto [code, size] = first_character(word);
    const std::string_view character = word.substr(0, size);
    word.remove_prefix(size);
    if (const auto id = code < character_ids_.size() ? character_ids_[code] : vocabulary_.find(character)) {
      if (std::exchange(unknown_waits, false)) merger.add(unknown_id_);
      merger.add(*id, code, code);
    } else if (has_byte_tokens(character)) {
      for (const unsigned char byte : character) merger.add(byte_ids_[byte]);
    } else if (std::exchange(unknown_waits, true) && !fuse_unknown_) {
      merger.add(unknown_id_);
    }
  }
  if (unknown_waits) merger.add(unknown_id_);
  merger.merge();
}

bool Bpe::has_byte_tokens(std::string_view character) const {
  return std::all_of(character.begin(), character.end(),
                     [this](unsigned char byte) { return byte_ids_[byte].has_value(); });
}

}  // namespace unspool::text
