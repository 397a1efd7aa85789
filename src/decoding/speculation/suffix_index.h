#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "unspool/token.h"

namespace unspool {

/// A growing text, in which the end of another is looked up. Places that follow the same two tokens are chained, so
/// adding a token costs one hash.
class SuffixIndex {
 public:
  static constexpr int kShortestMatch = 2;
  static constexpr int kLongestMatch = 32;
  /// A search gives up after so many places, latest first.
  static constexpr int kMostPlaces = 1024;
  /// Stands between unrelated parts of the text.
  static constexpr TokenId kBreak = -1;

  struct Match {
    /// 0 where there is none.
    int length = 0;
    /// The rest of the text. It starts with a token that is no break, and holds until the next append().
    std::span<const TokenId> following;
  };

  void append(std::span<const TokenId> tokens);
  void append_break() { append({&kBreak, 1}); }
  std::span<const TokenId> text() const { return text_; }

  /// The longest end of `query` that the text holds and continues. Of equal ones, the latest.
  Match find(std::span<const TokenId> query) const;

 private:
  /// For the last two tokens of `before`.
  std::size_t chain_of(std::span<const TokenId> before) const;

  std::vector<TokenId> text_;
  /// The latest place in each chain, and for each place the one before it. 0 ends a chain.
  std::vector<int> latest_;
  std::vector<int> earlier_;
};

}  // namespace unspool
