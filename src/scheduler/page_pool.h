#pragma once

#include <cassert>
#include <numeric>
#include <vector>

namespace unspool {

/// The cache's pages, each with a count of the sequences that hold it.
class PagePool {
 public:
  explicit PagePool(int pages) : holders_(pages), free_(pages) { std::iota(free_.rbegin(), free_.rend(), 0); }

  int free_pages() const { return static_cast<int>(free_.size()); }
  bool shared(int page) const { return holders_[page] > 1; }

  /// Gives the page that was freed last, so that memory which a back end commits on first use stays small.
  int allocate() {
    assert(!free_.empty());
    const int page = free_.back();
    free_.pop_back();
    holders_[page] = 1;
    return page;
  }

  void share(int page) { ++holders_[page]; }

  void release(int page) {
    assert(holders_[page] > 0);
    if (--holders_[page] == 0) free_.push_back(page);
  }

 private:
  std::vector<int> holders_;
  std::vector<int> free_;
};

}  // namespace unspool
