#include "tokenizer/stages/added_tokens.h"

#include <fmt/core.h>

#include <algorithm>

namespace unspool::text {

AddedToken AddedToken::load(Field entry) {
  const std::optional<Field> normalized = entry.find("normalized");
  return {.content = entry["content"].string(),
          .rule = {.single_word = entry.flag("single_word", false),
                   .lstrip = entry.flag("lstrip", false),
                   .rstrip = entry.flag("rstrip", false)},
          .special = entry.flag("special", false),
          .normalized = normalized ? std::optional(normalized->boolean()) : std::nullopt};
}

std::vector<AddedToken> AddedToken::load_all(std::optional<Field> list) {
  std::vector<AddedToken> tokens;
  if (!list) return tokens;
  for (const Field entry : list->elements()) tokens.push_back(load(entry));
  return tokens;
}

AddedTokens::AddedTokens(std::span<const AddedToken> list, const Vocabulary& vocabulary, const Normalizer& normalizer)
    : id_count_(vocabulary.id_count()) {
  // `tokenizers` does not read the "id" fields: it numbers the new tokens in order, from the size of the vocabulary.
  std::unordered_map<std::string_view, TokenId> new_ids;
  std::unordered_map<std::string_view, const AddedToken*> latest;
  for (const AddedToken& token : list) latest[token.content] = &token;
  for (const AddedToken& token : list) {
    if (token.content.empty()) continue;
    const std::optional<TokenId> known = vocabulary.find(token.content);
    const auto next_id = static_cast<TokenId>(vocabulary.size() + new_ids.size());
    MatchRule rule = token.rule;
    rule.id = known ? *known : new_ids.try_emplace(token.content, next_id).first->second;
    if (token.stated && token.stated->id != rule.id) {
      token.stated->source.refuse(fmt::format("has id {}, but {} is {}", token.stated->id,
                                              known ? "its id in the vocabulary" : "the next free id", rule.id));
    }
    Token& entry = tokens_[rule.id];
    entry.special = entry.special || token.special;
    if (latest.at(token.content) != &token) continue;
    const bool normalized = token.normalized.value_or(!token.special);
    entry.text = normalized ? normalizer.apply(token.content) : std::string(token.content);
    (normalized ? normalized_ : raw_).add(entry.text, rule);
    ids_.emplace(token.content, rule.id);
    id_count_ = std::max<std::size_t>(id_count_, rule.id + 1);
  }
}

const AddedTokens::Token* AddedTokens::find(TokenId id) const {
  const auto found = tokens_.find(id);
  return found == tokens_.end() ? nullptr : &found->second;
}

std::optional<TokenId> AddedTokens::id_of(std::string_view content) const {
  const auto found = ids_.find(std::string(content));
  return found == ids_.end() ? std::nullopt : std::optional(found->second);
}

}  // namespace unspool::text
