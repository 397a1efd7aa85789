#include "tokenizer/stages/token_matcher.h"

#include <algorithm>

#include "tokenizer/regex/character_set.h"
#include "tokenizer/regex/spaces.h"

namespace unspool::text {
namespace {

bool touches_word(std::string_view text, Span span) {
  const CharacterSet& word = CharacterSet::word();
  return (span.begin > 0 && word.contains(last_character(text.substr(0, span.begin)).code)) ||
         (span.end < text.size() && word.contains(first_character(text.substr(span.end)).code));
}

}  // namespace

void TokenMatcher::add(std::string_view text, MatchRule rule) {
  if (text.empty()) return;
  const auto new_node = [this] {
    nodes_.emplace_back();
    return static_cast<std::uint32_t>(nodes_.size() - 1);
  };
  std::uint32_t& root = roots_[static_cast<unsigned char>(text[0])];
  if (root == 0) root = new_node();
  std::uint32_t node = root;
  for (const char byte : text.substr(1)) {
    std::uint32_t next = child(node, byte);
    if (next == 0) {
      next = new_node();
      nodes_[node].children.emplace_back(byte, next);
    }
    node = next;
  }
  nodes_[node].rule = rule;
}

std::vector<TokenMatcher::Part> TokenMatcher::split(std::string_view text,
                                                    const std::function<bool(TokenId, Span)>& is_plain) const {
  std::vector<Part> parts;
  std::size_t done = 0;
  std::size_t space_end = 0;  // Remembered, so that many tokens within one run of space do not each walk all of it.
  // As in `tokenizers`, the search goes on from the end of the match, even within the space that rstrip swallowed.
  for (std::optional<Match> match = find(text, 0); match; match = find(text, match->span.end)) {
    auto [span, rule] = *match;
    if ((rule.single_word && touches_word(text, span)) || (is_plain && is_plain(rule.id, span))) continue;
    if (rule.lstrip) span.begin = std::max(done, skip_space_back(text, span.begin, done));
    if (rule.rstrip) span.end = space_end = skip_space(text, std::max(span.end, space_end));
    if (done < span.begin) parts.push_back({{done, span.begin}, std::nullopt});
    if (span.begin < span.end) parts.push_back({span, rule.id});
    done = span.end;
  }
  if (done < text.size()) parts.push_back({{done, text.size()}, std::nullopt});
  return parts;
}

std::uint32_t TokenMatcher::child(std::uint32_t node, char byte) const {
  for (const auto& [label, next] : nodes_[node].children) {
    if (label == byte) return next;
  }
  return 0;
}

std::optional<TokenMatcher::Match> TokenMatcher::find(std::string_view text, std::size_t from) const {
  if (nodes_.size() == 1) return std::nullopt;
  for (std::size_t begin = from; begin < text.size(); ++begin) {
    std::uint32_t node = roots_[static_cast<unsigned char>(text[begin])];
    if (node == 0) continue;
    std::optional<Match> longest;
    for (std::size_t end = begin + 1; node != 0; ++end) {
      if (const std::optional<MatchRule>& rule = nodes_[node].rule) longest = Match{{begin, end}, *rule};
      node = end < text.size() ? child(node, text[end]) : 0;
    }
    if (longest) return longest;
  }
  return std::nullopt;
}

}  // namespace unspool::text
