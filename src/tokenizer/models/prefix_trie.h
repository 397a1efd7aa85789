#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "tokenizer/vocabulary.h"

namespace unspool::text {

/// Finds every token of a vocabulary that a text begins with.
class PrefixTrie {
 public:
  explicit PrefixTrie(const Vocabulary& vocabulary);

  /// Calls visit(size, id) for each, from the shortest to the longest.
  template <class Visit>
  void for_each_prefix(std::string_view text, Visit&& visit) const {
    std::size_t node = 0;
    for (std::size_t size = 1; size <= text.size(); ++size) {
      const std::string_view candidates(labels_.data(), nodes_[node + 1].first_child);
      node = candidates.find(text[size - 1], nodes_[node].first_child);
      if (node == std::string_view::npos) return;
      if (nodes_[node].id >= 0) visit(size, nodes_[node].id);
    }
  }

 private:
  struct Node {
    std::uint32_t first_child = 0;
    TokenId id = -1;
  };

  /// In breadth-first order, so a node's children end where those of the next begin. The last one only marks that end.
  std::vector<Node> nodes_;
  /// The byte that leads to each node.
  std::string labels_;
};

}  // namespace unspool::text
