#include "prompt/healing.h"

#include <algorithm>
#include <map>

#include "base/arithmetic.h"
#include "base/utf8.h"

namespace unspool {
namespace {

/// Bounds the work, and the steps in which a GPU waits for the host. Deep indents are the longest that matter.
constexpr std::size_t kMostHealedBytes = 128;
constexpr std::size_t kMostHealedTokens = 8;
/// How many of the tokens that could cross the cursor from one place are tried.
constexpr std::size_t kTriedEndings = 8;

/// The shortest end of `word` that holds every place from which a token could cross the cursor.
Healing take_back(std::span<const TokenId> word, const TokenIndex& index, const TokenTest& usable) {
  Healing healing;
  std::string tail;
  bool is_crossed = false;
  for (std::size_t count = 1; count <= std::min(word.size(), kMostHealedTokens); ++count) {
    const TokenId id = word[word.size() - count];
    const std::string_view bytes = index.bytes(id);
    if (bytes.empty() || !usable(id) || tail.size() + bytes.size() > kMostHealedBytes) break;
    tail.insert(0, bytes);
    for (std::size_t start = 0; start < bytes.size() && !is_crossed; ++start) {
      is_crossed = !index.extending(std::string_view(tail).substr(start)).empty();
    }
    if (!is_crossed || text::is_continuation_byte(tail.front())) continue;
    const std::span<const TokenId> tokens = word.last(count);
    healing = {.tokens = {tokens.begin(), tokens.end()}, .bytes = tail};
    is_crossed = false;
  }
  return healing;
}

/// The tokens that end at the cursor or before it, by the offset at which they start.
using InnerTokens = std::map<std::size_t, std::vector<TokenId>>;

/// Notes how `spelling` gets to the cursor, if it does.
void note_spelling(std::span<const TokenId> spelling, std::string_view text, const TokenIndex& index,
                   const TokenTest& usable, InnerTokens& inner) {
  std::size_t count = 0;
  std::string_view rest = text;
  for (; !rest.empty(); ++count) {
    const std::string_view bytes =
        count < spelling.size() && usable(spelling[count]) ? index.bytes(spelling[count]) : "";
    if (bytes.size() > rest.size() && bytes.starts_with(rest)) break;
    if (bytes.empty() || !rest.starts_with(bytes)) return;
    rest.remove_prefix(bytes.size());
  }
  std::size_t offset = 0;
  for (const TokenId id : spelling.first(count)) {
    inner[offset].push_back(id);
    offset += index.bytes(id).size();
  }
  if (!rest.empty()) inner.try_emplace(offset);
}

}  // namespace

Healing plan_healing(std::span<const TokenId> last_word, const TokenIndex& index, const Speller& spell,
                     const TokenTest& usable) {
  Healing healing = take_back(last_word, index, usable);
  if (healing.tokens.empty()) return healing;
  const std::string_view text = healing.bytes;

  // Any token that starts the text could be allowed. But a likely short one, such as the lone space that comes before a
  // number, would then win and force a spelling that the model has never seen. So a token that stops short of the
  // cursor is allowed only where the tokenizer itself uses it, for the text with one of several endings.
  InnerTokens inner;
  note_spelling(healing.tokens, text, index, usable, inner);
  for (std::size_t start = 0; start < text.size(); ++start) {
    const std::span<const TokenId> endings = index.extending(text.substr(start));
    for (std::size_t i = 0; i < endings.size(); i += ceil_div(endings.size(), kTriedEndings)) {
      note_spelling(spell(std::string(text.substr(0, start)).append(index.bytes(endings[i]))), text, index, usable,
                    inner);
    }
  }

  healing.allowed.resize(text.size());
  for (const auto& [offset, tokens] : inner) {
    TokenMask mask(ceil_div<std::size_t>(index.vocabulary(), 32));
    for (const std::span<const TokenId> ids : {std::span(tokens), index.extending(text.substr(offset))}) {
      for (const TokenId id : ids) allow(mask, id);
    }
    healing.allowed[offset] = std::make_shared<const TokenMask>(std::move(mask));
  }
  return healing;
}

}  // namespace unspool
