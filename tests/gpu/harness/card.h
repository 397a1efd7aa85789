#pragma once

#include <cstddef>
#include <optional>

namespace harness {

/// The GPU that the harness pretends to be. It has few multiprocessors, so that small shapes reach every path.
struct Card {
  const char* name = "host harness";
  int capability = 90;
  /// Of the code that the driver loads, where that is older than the card. 0 is none.
  std::optional<int> code_capability;
  int multiprocessors = 3;
  int shared_bytes = 227 << 10;
  std::size_t free_bytes = std::size_t{1} << 30;
};

extern Card card;

}  // namespace harness
