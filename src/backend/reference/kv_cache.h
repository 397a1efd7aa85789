#pragma once

#include <cstddef>
#include <limits>
#include <span>
#include <vector>

#include "backend/step.h"

namespace unspool::reference {

/// One row of floats for each position of a sequence. Pages are made on first use, full of NaN, so that reading a
/// position that nothing wrote spoils the result.
class KvCache {
 public:
  static constexpr int kPageTokens = 16;

  KvCache(int pages, std::size_t width) : width_(width), pages_(pages) {}

  std::span<float> row(std::span<const int> pages, int position) {
    std::vector<float>& page = pages_[pages[position / kPageTokens]];
    page.resize(kPageTokens * width_, std::numeric_limits<float>::quiet_NaN());
    return std::span(page).subspan(position % kPageTokens * width_, width_);
  }

  void copy(const PageCopy& copy) { pages_[copy.to] = pages_[copy.from]; }

 private:
  std::size_t width_;
  std::vector<std::vector<float>> pages_;
};

}  // namespace unspool::reference
