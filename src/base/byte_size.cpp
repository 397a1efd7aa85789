#include "base/byte_size.h"

#include <fmt/core.h>

#include <array>

namespace unspool {

std::string format_bytes(std::uint64_t bytes) {
  constexpr std::array kUnits = {"B", "kB", "MB", "GB", "TB", "PB", "EB"};
  auto value = static_cast<double>(bytes);
  std::size_t unit = 0;
  for (; value >= 999.5; ++unit) value /= 1000;
  return fmt::format("{:.3g} {}", value, kUnits.at(unit));
}

}  // namespace unspool
