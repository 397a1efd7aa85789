#pragma once

#include <cstddef>
#include <limits>
#include <span>
#include <vector>

#include "backend/step.h"

namespace unspool::reference {

inline constexpr int kPageTokens = 16;

/// The pages or the states of one cache group. Each is made on first use, full of NaN, so that reading what nothing
/// wrote spoils the result.
class Pool {
 public:
  Pool(int count, std::size_t floats) : floats_(floats), items_(count) {}

  std::span<float> at(int index) {
    items_[index].resize(floats_, std::numeric_limits<float>::quiet_NaN());
    return items_[index];
  }

  /// For pages: the floats of one position of a sequence.
  std::span<float> row(std::span<const int> pages, int position) {
    const std::size_t width = floats_ / kPageTokens;
    return at(pages[position / kPageTokens]).subspan(position % kPageTokens * width, width);
  }

  void copy(std::span<const PageCopy> copies) {
    for (const PageCopy& copy : copies) items_[copy.to] = items_[copy.from];
  }

 private:
  std::size_t floats_;
  std::vector<std::vector<float>> items_;
};

struct KvCache {
  Pool full;
  Pool window;
  Pool states;
  /// As in BackendOptions.
  bool is_fp8 = false;
};

}  // namespace unspool::reference
