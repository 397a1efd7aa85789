#include "scheduler/kv_cache/prefix_cache.h"

#include <algorithm>
#include <cassert>

namespace unspool {

std::optional<int> PrefixCache::find(int previous, std::span<const TokenId> tokens) const {
  const auto found = pages_.find(key_of(previous, tokens));
  return found == pages_.end() ? std::nullopt : std::optional(found->second);
}

void PrefixCache::insert(int previous, std::span<const TokenId> tokens, int page) {
  assert(!contains(page) && !find(previous, tokens) && (previous == kNoPage || contains(previous)));
  if (page >= std::ssize(entries_)) entries_.resize(page + 1);
  entries_[page] = Entry{.in_pages = pages_.emplace(key_of(previous, tokens), page).first};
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

PrefixCache::Key PrefixCache::key_of(int previous, std::span<const TokenId> tokens) {
  Key key(tokens.size() + 1, previous);
  std::ranges::copy(tokens, key.begin() + 1);
  return key;
}

PrefixCache::Entry& PrefixCache::entry_of(int page) { return entries_[page].value(); }

}  // namespace unspool
