#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "unspool/token.h"

namespace unspool {

/// Tokens in the order of their bytes, where those that share a start are neighbours.
class TokenIndex {
 public:
  /// One entry for each of the model's ids. It is empty for a token that does not stand for text.
  explicit TokenIndex(std::vector<std::string> bytes);

  std::size_t vocabulary() const { return bytes_.size(); }
  /// Empty beyond the vocabulary.
  std::string_view bytes(TokenId id) const;
  /// The tokens that start with `start` and are longer.
  std::span<const TokenId> extending(std::string_view start) const;

 private:
  std::vector<std::string> bytes_;
  std::vector<TokenId> sorted_;
};

}  // namespace unspool
