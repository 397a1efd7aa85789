#pragma once

#include <cassert>
#include <vector>

#include "scheduler/kv_cache/prefix_cache.h"

namespace unspool {

/// The KV cache's pages, each with a count of the sequences that hold it.
///
/// A back end may commit a page's memory on first use. So pages that were used before go out first, and beyond
/// `ready_pages` a new one is touched only when there is no idle prefix to evict.
class PagePool {
 public:
  PagePool(int pages, int ready_pages) : pages_(pages), ready_pages_(ready_pages < pages ? ready_pages : pages) {}

  /// Those that no sequence holds, with the idle ones of the prefix cache.
  int free_pages() const { return pages_ - touched() + static_cast<int>(empty_.size()) + prefixes_.idle_pages(); }
  /// Whether allocate() would give a page without evicting one.
  bool has_empty_page() const {
    return !empty_.empty() || touched() < (prefixes_.idle_pages() > 0 ? ready_pages_ : pages_);
  }
  bool held(int page) const { return holders_[page] > 0; }
  bool shared(int page) const { return holders_[page] > 1; }

  PrefixCache& prefixes() { return prefixes_; }
  const PrefixCache& prefixes() const { return prefixes_; }

  int allocate() {
    assert(free_pages() > 0);
    int page = touched();
    if (!empty_.empty()) {
      page = empty_.back();
      empty_.pop_back();
    } else if (touched() >= ready_pages_ && prefixes_.idle_pages() > 0) {
      page = prefixes_.evict();
    } else {
      holders_.push_back(0);
    }
    holders_[page] = 1;
    return page;
  }

  /// For a page that is held, or in the prefix cache.
  void share(int page) {
    if (holders_[page]++ == 0) prefixes_.set_held(page);
  }

  void release(int page) {
    assert(held(page));
    if (--holders_[page] > 0) return;
    if (prefixes_.contains(page)) {
      prefixes_.set_idle(page);
    } else {
      empty_.push_back(page);
    }
  }

 private:
  int touched() const { return static_cast<int>(holders_.size()); }

  int pages_;
  int ready_pages_;
  /// For each page that has been used.
  std::vector<int> holders_;
  std::vector<int> empty_;
  PrefixCache prefixes_;
};

}  // namespace unspool
