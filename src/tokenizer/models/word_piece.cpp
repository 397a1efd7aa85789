#include "tokenizer/models/word_piece.h"

#include <fmt/core.h>

#include <algorithm>
#include <limits>
#include <utility>

namespace unspool::text {
namespace {

Vocabulary load_word_pieces(Field tokens) {
  if (!tokens.is_array()) return Vocabulary::load(tokens);
  if (tokens.elements().size() > kMaxTokenId) tokens.refuse("has too many tokens");
  Vocabulary vocabulary(tokens.elements().size());
  for (const Field line : tokens.elements()) vocabulary.append(line.string());
  return vocabulary;
}

}  // namespace

WordPiece::Settings WordPiece::Settings::load(Field model) {
  return {model["unk_token"].string(), model["continuing_subword_prefix"].string(),
          model["max_input_chars_per_word"].integer(std::numeric_limits<int>::max())};
}

WordPiece::WordPiece(Field tokens, const Settings& settings)
    : vocabulary_(load_word_pieces(tokens)), endings_(vocabulary_.size()), longest_word_(settings.longest_word) {
  const std::optional<TokenId> unknown = vocabulary_.find(settings.unknown);
  if (!unknown) tokens.refuse(fmt::format("lacks the unknown token \"{}\"", settings.unknown));
  unknown_id_ = *unknown;
  for (TokenId id = 0; std::cmp_less(id, vocabulary_.id_count()); ++id) {
    const std::optional<std::string_view> text = vocabulary_.text(id);
    if (text) longest_token_ = std::max(longest_token_, text->size());
    if (text && text->starts_with(settings.prefix)) {
      endings_.append(text->substr(settings.prefix.size()));
    } else {
      endings_.skip();
    }
  }
}

void WordPiece::encode(const Words& words, std::vector<TokenId>& ids) const {
  for (const Span span : words.spans()) {
    const std::string_view word = span.of(words.text());
    const bool is_short = std::ssize(word) <= longest_word_ ||
                          std::ssize(word) - std::ranges::count_if(word, is_continuation_byte) <= longest_word_;
    const std::size_t before = ids.size();
    if (is_short && append_pieces(word, ids)) continue;
    ids.resize(before);
    ids.push_back(unknown_id_);
  }
}

bool WordPiece::append_pieces(std::string_view word, std::vector<TokenId>& ids) const {
  for (const Vocabulary* tokens = &vocabulary_; !word.empty(); tokens = &endings_) {
    // A token is whole characters, so a part that ends inside one finds none.
    std::size_t size = std::min(word.size(), longest_token_);
    for (; size > 0; --size) {
      if (const std::optional<TokenId> id = tokens->find(word.substr(0, size))) {
        ids.push_back(*id);
        break;
      }
    }
    if (size == 0) return false;
    word.remove_prefix(size);
  }
  return true;
}

}  // namespace unspool::text
