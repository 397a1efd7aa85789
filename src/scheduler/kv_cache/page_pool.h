#pragma once

#include <algorithm>
#include <cassert>
#include <list>
#include <vector>

namespace unspool {

/// No page, state or node of the prefix cache.
inline constexpr int kNoPage = -1;

/// The pages of one cache group, or its states, each with a count of the sequences that hold it. One that the prefix
/// cache keeps is idle while none does.
///
/// A back end may commit a page's memory on first use. So pages that were used before go out first, and beyond the
/// ready ones a new one is touched only when there is no idle one to evict.
class PagePool {
 public:
  PagePool(int pages, int ready_pages) : pages_(pages), ready_pages_(std::min(ready_pages, pages)) {}

  /// Those that no sequence holds, with the idle ones.
  int free_pages() const { return pages_ - touched() + static_cast<int>(empty_.size()) + idle_pages(); }
  int idle_pages() const { return static_cast<int>(idle_.size()); }
  int touched() const { return static_cast<int>(entries_.size()); }
  void set_ready(int pages) { ready_pages_ = std::min(pages, pages_); }
  /// Otherwise oldest_idle() must be forgotten before allocate().
  bool has_empty_page() const { return !empty_.empty() || touched() < (idle_.empty() ? pages_ : ready_pages_); }
  bool held(int page) const { return entries_[page].holders > 0; }
  bool shared(int page) const { return entries_[page].holders > 1; }

  int allocate() {
    assert(has_empty_page());
    if (empty_.empty()) {
      empty_.push_back(touched());
      entries_.emplace_back();
    }
    const int page = empty_.back();
    empty_.pop_back();
    entries_[page].holders = 1;
    return page;
  }

  /// For a page that is held or idle.
  void share(int page) {
    Entry& entry = entries_[page];
    if (entry.holders++ == 0) idle_.erase(entry.in_idle);
  }

  void release(int page) {
    assert(held(page));
    Entry& entry = entries_[page];
    if (--entry.holders > 0) return;
    if (entry.node == kNoPage) {
      empty_.push_back(page);
    } else {
      entry.in_idle = idle_.insert(idle_.end(), page);
    }
  }

  /// Keeps a page that is held for a node of the prefix cache.
  void keep(int page, int node) { entries_[page].node = node; }
  int node_of(int page) const { return entries_[page].node; }
  int oldest_idle() const { return idle_.front(); }

  void forget(int page) {
    share(page);
    entries_[page].node = kNoPage;
    release(page);
  }

 private:
  struct Entry {
    int holders = 0;
    int node = kNoPage;
    std::list<int>::iterator in_idle;
  };

  int pages_;
  int ready_pages_;
  /// For each page that has been used.
  std::vector<Entry> entries_;
  std::vector<int> empty_;
  /// Least recently used first.
  std::list<int> idle_;
};

}  // namespace unspool
