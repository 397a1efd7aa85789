#include "text/added_tokens.h"

#include <algorithm>

namespace unspool::text {

AddedTokens::AddedTokens(std::optional<Field> list, const Vocabulary& vocabulary, const Normalizer& normalizer)
    : id_count_(vocabulary.id_count()) {
  if (!list) return;
  // `tokenizers` does not read the "id" fields: it numbers the new tokens in order, from the size of the vocabulary.
  std::unordered_map<std::string_view, TokenId> new_ids;
  for (const Field entry : list->elements()) {
    const std::string_view content = entry["content"].string();
    if (content.empty()) continue;
    const std::optional<TokenId> known = vocabulary.find(content);
    const auto next_id = static_cast<TokenId>(vocabulary.size() + new_ids.size());
    const MatchRule rule = {.id = known ? *known : new_ids.try_emplace(content, next_id).first->second,
                            .single_word = entry.flag("single_word", false),
                            .lstrip = entry.flag("lstrip", false),
                            .rstrip = entry.flag("rstrip", false)};
    const bool special = entry.flag("special", false);
    const bool is_normalized = entry.flag("normalized", !special);
    std::string text = is_normalized ? normalizer.apply(content) : std::string(content);
    (is_normalized ? normalized_ : raw_).add(text, rule);
    tokens_[rule.id] = {std::move(text), special};
    id_count_ = std::max<std::size_t>(id_count_, rule.id + 1);
  }
}

const AddedTokens::Token* AddedTokens::find(TokenId id) const {
  const auto found = tokens_.find(id);
  return found == tokens_.end() ? nullptr : &found->second;
}

}  // namespace unspool::text
