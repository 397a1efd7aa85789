#include "tokenizer/models/prefix_trie.h"

#include <algorithm>
#include <utility>

namespace unspool::text {

PrefixTrie::PrefixTrie(const Vocabulary& vocabulary) : labels_(1, '\0') {
  std::vector<std::pair<std::string_view, TokenId>> tokens;
  for (TokenId id = 0; std::cmp_less(id, vocabulary.id_count()); ++id) {
    if (const auto text = vocabulary.text(id)) tokens.emplace_back(*text, id);
  }
  std::sort(tokens.begin(), tokens.end());

  /// The tokens at and below one node, which share their first `depth` bytes.
  struct Group {
    std::uint32_t begin = 0;
    std::uint32_t end = 0;
    std::uint32_t depth = 0;
  };
  std::vector<Group> groups = {{0, static_cast<std::uint32_t>(tokens.size()), 0}};
  while (nodes_.size() < groups.size()) {
    auto [next, end, depth] = groups[nodes_.size()];
    Node& node = nodes_.emplace_back(Node{static_cast<std::uint32_t>(groups.size())});
    for (; next < end && tokens[next].first.size() == depth; ++next) node.id = tokens[next].second;
    while (next < end) {
      const std::uint32_t begin = next;
      labels_ += tokens[begin].first[depth];
      while (next < end && tokens[next].first[depth] == labels_.back()) ++next;
      groups.push_back({begin, next, depth + 1});
    }
  }
  nodes_.push_back({static_cast<std::uint32_t>(groups.size())});
}

}  // namespace unspool::text
