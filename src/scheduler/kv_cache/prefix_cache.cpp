#include "scheduler/kv_cache/prefix_cache.h"

#include <algorithm>
#include <cassert>

namespace unspool {

std::optional<int> PrefixCache::find(std::string_view scope, int previous, std::span<const TokenId> tokens) const {
  const auto found = pages_.find(key_of(scope, previous, tokens));
  return found == pages_.end() ? std::nullopt : std::optional(found->second);
}

void PrefixCache::insert(std::string_view scope, int previous, std::span<const TokenId> tokens, int page) {
  assert(!find(scope, previous, tokens));
  if (page >= std::ssize(entries_)) entries_.resize(page + 1);
  entries_[page] = Entry{.in_pages = pages_.emplace(key_of(scope, previous, tokens), page).first};
}

void PrefixCache::erase(int page) { pages_.erase(entries_[page].in_pages); }

PrefixCache::Key PrefixCache::key_of(std::string_view scope, int previous, std::span<const TokenId> tokens) {
  Key key(std::vector<int>(tokens.size() + 1, previous), previous < 0 ? scope : std::string_view());
  std::ranges::copy(tokens, key.first.begin() + 1);
  return key;
}

}  // namespace unspool
