#include "text/unigram.h"

#include <algorithm>

#include "base/fail.h"
#include "text/byte_tokens.h"

namespace unspool::text {
namespace {

/// How far an unknown character scores below the rarest piece.
constexpr double kUnknownPenalty = 10;

Vocabulary vocabulary_of(const std::vector<Unigram::Piece>& pieces) {
  Vocabulary vocabulary(pieces.size());
  for (const Unigram::Piece& piece : pieces) vocabulary.append(piece.text);
  return vocabulary;
}

}  // namespace

Unigram::Settings Unigram::Settings::load(Field model) {
  Settings settings = {.byte_fallback = model.flag("byte_fallback", false)};
  const Field list = model["vocab"];
  for (const Field entry : list.elements()) {
    const auto [text, score] = entry.pair("a token and its score");
    settings.pieces.push_back({text.string(), score.number()});
  }
  const auto count = std::ssize(settings.pieces);
  if (count == 0 || count > kMaxTokenId) list.refuse(fmt::format("must hold 1 to {} tokens", kMaxTokenId));
  if (const auto unknown = model.find("unk_id"))
    settings.unknown_id = unknown->integer(static_cast<TokenId>(count - 1));
  return settings;
}

Unigram::Unigram(const Settings& settings)
    : vocabulary_(vocabulary_of(settings.pieces)),
      trie_(vocabulary_),
      unknown_id_(settings.unknown_id),
      byte_fallback_(settings.byte_fallback) {
  scores_.reserve(settings.pieces.size());
  for (const Piece& piece : settings.pieces) scores_.push_back(piece.score);
  unknown_score_ = *std::min_element(scores_.begin(), scores_.end()) - kUnknownPenalty;
}

void Unigram::encode(const Words& words, std::vector<TokenId>& ids) const {
  std::vector<Cut> cuts;
  for (const Span span : words.spans()) {
    const std::string_view word = span.of(words.text());
    find_cuts(word, cuts);
    const auto first = std::ssize(ids);
    for (std::size_t end = word.size(); end > 0;) {
      std::size_t begin = cuts[end].begin;
      if (cuts[end].id == unknown_id_) {
        while (begin > 0 && cuts[begin].id == unknown_id_) begin = cuts[begin].begin;
        append_unknown_reversed(Span{begin, end}.of(word), ids);
      } else {
        ids.push_back(cuts[end].id);
      }
      end = begin;
    }
    std::reverse(ids.begin() + first, ids.end());
  }
}

void Unigram::find_cuts(std::string_view word, std::vector<Cut>& cuts) const {
  cuts.assign(word.size() + 1, {});
  for (std::size_t begin = 0; begin < word.size();) {
    const double before = cuts[begin].score;
    // Of two cuts that tie, the one with the longer last token comes first, and stays.
    const auto improves = [&](std::size_t size, double score) {
      return cuts[begin + size].id < 0 || before + score > cuts[begin + size].score;
    };
    const Character character = first_character(word.substr(begin));
    bool known = false;
    trie_.for_each_prefix(word.substr(begin), [&](std::size_t size, TokenId id) {
      known = known || size == character.size;
      if (improves(size, scores_[id])) cuts[begin + size] = {before + scores_[id], begin, id};
    });
    if (!known && improves(character.size, unknown_score_)) {
      if (!unknown_id_) refuse("the tokenizer has no token for U+{:04X}, and no unk_id", std::uint32_t{character.code});
      cuts[begin + character.size] = {before + unknown_score_, begin, *unknown_id_};
    }
    begin += character.size;
  }
}

void Unigram::append_unknown_reversed(std::string_view text, std::vector<TokenId>& ids) const {
  const std::optional<TokenId> whole = vocabulary_.find(text);
  if (!whole && byte_fallback_) {
    const std::size_t first = ids.size();
    for (auto byte = text.rbegin(); byte != text.rend(); ++byte) {
      if (const auto id = vocabulary_.find(byte_fallback_token(*byte))) ids.push_back(*id);
    }
    if (ids.size() == first + text.size()) return;
    ids.resize(first);
  }
  ids.push_back(whole.value_or(unknown_id_.value_or(0)));
}

}  // namespace unspool::text
