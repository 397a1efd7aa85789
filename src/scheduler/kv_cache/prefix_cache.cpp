#include "scheduler/kv_cache/prefix_cache.h"

#include <algorithm>
#include <cassert>

namespace unspool {

std::optional<int> PrefixCache::find(std::string_view scope, int previous, std::span<const TokenId> tokens) const {
  const auto found = pages_.find(key_of(scope, previous, tokens));
  return found == pages_.end() ? std::nullopt : std::optional(found->second);
}

void PrefixCache::insert(std::string_view scope, int previous, std::span<const TokenId> tokens, int page) {
  assert(!contains(page) && !find(scope, previous, tokens) && (previous == kNoPage || contains(previous)));
  if (page >= std::ssize(entries_)) entries_.resize(page + 1);
  entries_[page] = Entry{.in_pages = pages_.emplace(key_of(scope, previous, tokens), page).first};
}

void PrefixCache::set_idle(int page) { entry_of(page).in_idle = idle_.insert(idle_.end(), page); }

void PrefixCache::set_held(int page) { idle_.erase(entry_of(page).in_idle); }

int PrefixCache::evict() {
  const int page = idle_.front();
  idle_.pop_front();
  pages_.erase(entry_of(page).in_pages);
  entries_[page].reset();
  return page;
}

PrefixCache::Key PrefixCache::key_of(std::string_view scope, int previous, std::span<const TokenId> tokens) {
  Key key(std::vector<int>(tokens.size() + 1, previous), previous == kNoPage ? scope : std::string_view());
  std::ranges::copy(tokens, key.first.begin() + 1);
  return key;
}

PrefixCache::Entry& PrefixCache::entry_of(int page) { return entries_[page].value(); }

}  // namespace unspool
