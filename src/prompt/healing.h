#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "prompt/token_index.h"

namespace unspool {

/// A set of tokens, as Pick::allowed.
using TokenMask = std::vector<std::uint32_t>;

inline void allow(TokenMask& mask, TokenId id) { mask[id / 32] |= 1U << id % 32; }

/// Token healing. A prompt that stops inside a word may end in tokens that the whole word would not have. So its end is
/// taken back, for the model to write again together with what follows it.
struct Healing {
  /// Empty where nothing is taken back.
  std::vector<TokenId> tokens;
  /// What they spell: whole characters.
  std::string bytes;
  /// For each count of these bytes that may have been written, what can come next.
  std::vector<std::shared_ptr<const TokenMask>> allowed;
};

/// Tokenizes the middle of a text. The bytes may end inside a character, which is then left out.
using Speller = std::function<std::vector<TokenId>(std::string_view)>;

/// Whether the output may hold a token, and go on after it.
using TokenTest = std::function<bool(TokenId)>;

/// Takes back as much of a prompt's last word as a longer token could cover, and as `usable` tokens can write again.
Healing plan_healing(std::span<const TokenId> last_word, const TokenIndex& index, const Speller& spell,
                     const TokenTest& usable);

}  // namespace unspool
