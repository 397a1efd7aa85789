#include "tokenizer/models/unigram.h"

#include <algorithm>

#include "base/fail.h"
#include "tokenizer/stages/byte_tokens.h"

namespace unspool::text {
namespace {

/// How far an unknown character scores below the rarest piece.
constexpr double kUnknownPenalty = 10;
/// Sums in single precision start again from zero once they are below this.
constexpr double kLowestSingleSum = -100'000;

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
      byte_fallback_(settings.byte_fallback),
      single_precision_(settings.single_precision) {
  scores_.reserve(settings.pieces.size());
  for (const Piece& piece : settings.pieces) scores_.push_back(piece.score);
  unknown_score_ = rounded(*std::min_element(scores_.begin(), scores_.end()) - kUnknownPenalty);
}

void Unigram::encode(const Words& words, std::vector<TokenId>& ids) const {
  std::vector<Cut> cuts;
  for (const Span span : words.spans()) {
    const std::string_view word = span.of(words.text());
    find_cuts(word, cuts);
    const auto first = std::ssize(ids);
    for (std::size_t end = word.size(); end > 0;) {
      const Span token = last_token(cuts, end);
      if (cuts[end].id == unknown_id_) {
        append_unknown_reversed(token.of(word), ids);
      } else {
        ids.push_back(cuts[end].id);
      }
      end = token.begin;
    }
    std::reverse(ids.begin() + first, ids.end());
  }
}

std::vector<std::string_view> Unigram::split(std::string_view word) const {
  std::vector<Cut> cuts;
  find_cuts(word, cuts);
  std::vector<std::string_view> tokens;
  for (std::size_t end = word.size(); end > 0; end -= tokens.back().size()) {
    tokens.push_back(last_token(cuts, end).of(word));
  }
  std::reverse(tokens.begin(), tokens.end());
  return tokens;
}

void Unigram::find_cuts(std::string_view word, std::vector<Cut>& cuts) const {
  cuts.assign(word.size() + 1, {});
  std::size_t reach = 0;
  for (std::size_t begin = 0; begin < word.size();) {
    if (const double sum = cuts[begin].score; single_precision_ && sum < kLowestSingleSum) {
      for (std::size_t end = begin; end <= reach; ++end) cuts[end].score = rounded(cuts[end].score - sum);
    }
    // Of two cuts that tie, the one with the longer last token comes first, and stays.
    const auto offer = [&, before = cuts[begin].score](std::size_t size, TokenId id, double score) {
      Cut& cut = cuts[begin + size];
      const double sum = rounded(before + score);
      if (cut.id >= 0 && sum <= cut.score) return false;
      cut = {sum, begin, id};
      reach = std::max(reach, begin + size);
      return true;
    };
    const Character character = first_character(word.substr(begin));
    bool known = false;
    trie_.for_each_prefix(word.substr(begin), [&](std::size_t size, TokenId id) {
      known = known || size == character.size;
      offer(size, id, scores_[id]);
    });
    if (!known && offer(character.size, unknown_id_.value_or(0), unknown_score_) && !unknown_id_) {
      refuse("the tokenizer has no token for U+{:04X}, and no unk_id", std::uint32_t{character.code});
    }
    begin += character.size;
  }
}

Span Unigram::last_token(const std::vector<Cut>& cuts, std::size_t end) const {
  std::size_t begin = cuts[end].begin;
  while (cuts[end].id == unknown_id_ && begin > 0 && cuts[begin].id == unknown_id_) begin = cuts[begin].begin;
  return {begin, end};
}

void Unigram::append_unknown_reversed(std::string_view text, std::vector<TokenId>& ids) const {
  const std::optional<TokenId> whole = vocabulary_.find(text);
  if (!whole && byte_fallback_) {
    const std::size_t first = ids.size();
    for (std::size_t place = text.size(); place-- > 0;) {
      if (const auto id = vocabulary_.find(byte_fallback_token(text[place]))) ids.push_back(*id);
    }
    if (ids.size() == first + text.size()) return;
    ids.resize(first);
  }
  ids.push_back(whole.value_or(unknown_id_.value_or(0)));
}

}  // namespace unspool::text
