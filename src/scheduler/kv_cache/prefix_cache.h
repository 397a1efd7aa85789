#pragma once

#include <list>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "unspool/token.h"

namespace unspool {

/// Finds the full pages of earlier prompts by their tokens. Those of one scope form a tree, in which a page is known
/// by the page before it and its own tokens. Whole keys are compared, so there is no hash to collide.
///
/// A page that no sequence holds is idle, and the one that has been so longest is evicted first. Whoever holds a page
/// must hold those before it, and let go from the end. No page is then evicted before those that follow it.
class PrefixCache {
 public:
  /// What comes before a prompt's first page.
  static constexpr int kNoPage = -1;

  std::optional<int> find(std::string_view scope, int previous, std::span<const TokenId> tokens) const;
  /// For a page that is held, and whose key is new.
  void insert(std::string_view scope, int previous, std::span<const TokenId> tokens, int page);
  bool contains(int page) const { return page < std::ssize(entries_) && entries_[page].has_value(); }

  void set_idle(int page);
  void set_held(int page);
  int idle_pages() const { return static_cast<int>(idle_.size()); }
  /// Forgets an idle page, and gives it.
  int evict();

 private:
  /// The previous page and then the tokens, and for a first page the scope.
  using Key = std::pair<std::vector<int>, std::string>;

  struct Entry {
    std::map<Key, int>::iterator in_pages;
    std::list<int>::iterator in_idle;
  };

  static Key key_of(std::string_view scope, int previous, std::span<const TokenId> tokens);
  Entry& entry_of(int page);

  std::map<Key, int> pages_;
  /// By page.
  std::vector<std::optional<Entry>> entries_;
  /// Least recently used first.
  std::list<int> idle_;
};

}  // namespace unspool
