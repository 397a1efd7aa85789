#pragma once

#include <cstddef>

namespace harness {

/// The GPU that the harness pretends to be. It has few multiprocessors, so that small shapes reach every path.
struct Card {
  int capability = 90;
  int multiprocessors = 3;
  int shared_bytes = 227 << 10;
  std::size_t free_bytes = std::size_t{1} << 30;
};

extern Card card;

}  // namespace harness
