#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "base/utf8.h"
#include "unspool/token.h"

namespace unspool::text {

/// How an added token is found in text.
struct MatchRule {
  TokenId id = 0;
  /// Not where a word character touches it.
  bool single_word = false;
  /// It swallows the white space before it.
  bool lstrip = false;
  /// It swallows the white space after it.
  bool rstrip = false;
};

/// Finds added tokens in text: the leftmost first, and there the longest.
class TokenMatcher {
 public:
  /// A token, or a stretch of text between tokens.
  struct Part {
    Span span;
    std::optional<TokenId> id;
  };

  /// Empty text is never found.
  void add(std::string_view text, MatchRule rule);

  /// The tokens that `is_plain` accepts stay part of the text around them.
  std::vector<Part> split(std::string_view text, const std::function<bool(TokenId, Span)>& is_plain = {}) const;

 private:
  /// A node of a trie of bytes. Index 0 is no node.
  struct Node {
    std::vector<std::pair<char, std::uint32_t>> children;
    std::optional<MatchRule> rule;
  };
  struct Match {
    Span span;
    MatchRule rule;
  };

  std::uint32_t child(std::uint32_t node, char byte) const;
  std::optional<Match> find(std::string_view text, std::size_t from) const;

  std::array<std::uint32_t, 256> roots_{};
  std::vector<Node> nodes_ = std::vector<Node>(1);
};

}  // namespace unspool::text
