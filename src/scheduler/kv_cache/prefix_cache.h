#pragma once

#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "scheduler/kv_cache/page_pool.h"
#include "unspool/token.h"

namespace unspool {

/// Finds the full pages of earlier prompts by their tokens. Those of one scope form a tree, in which a page is known
/// by the page before it and its own tokens. Whole keys are compared, so there is no hash to collide.
///
/// Whoever holds a page must hold those before it, and let go from the end. No page is then evicted before those that
/// follow it.
class PrefixCache {
 public:
  /// What comes before a prompt's first page. Long sequences have a tree of their own.
  static constexpr int root(bool is_long) { return is_long ? -2 : -1; }

  /// What the other cache groups keep with a page, or kNoPage.
  struct Node {
    /// For the same positions.
    int window_page = kNoPage;
    /// The state after its last token.
    int snapshot = kNoPage;
  };

  std::optional<int> find(std::string_view scope, int previous, std::span<const TokenId> tokens) const;
  /// For a key that is new.
  void insert(std::string_view scope, int previous, std::span<const TokenId> tokens, int page);
  void erase(int page);

  Node& node(int page) { return entries_[page].node; }
  const Node& node(int page) const { return entries_[page].node; }

 private:
  /// The previous page and then the tokens, and for a first page the scope.
  using Key = std::pair<std::vector<int>, std::string>;

  struct Entry {
    std::map<Key, int>::iterator in_pages;
    Node node;
  };

  static Key key_of(std::string_view scope, int previous, std::span<const TokenId> tokens);

  std::map<Key, int> pages_;
  /// By page.
  std::vector<Entry> entries_;
};

}  // namespace unspool
