#include "base/byte_size.h"

#include <fmt/core.h>

#include <array>
#include <charconv>
#include <cmath>

#include "base/fail.h"
#include "base/lower_case.h"

namespace unspool {

std::string format_bytes(std::uint64_t bytes) {
  constexpr std::array kUnits = {"B", "kB", "MB", "GB", "TB", "PB", "EB"};
  auto value = static_cast<double>(bytes);
  std::size_t unit = 0;
  for (; value >= 999.5; ++unit) value /= 1000;
  return fmt::format("{:.3g} {}", value, kUnits.at(unit));
}

std::uint64_t parse_bytes(std::string_view setting, std::string_view text) {
  const char* const end = text.data() + text.size();
  const char* const start = text.data() + std::min(text.find_first_not_of(" \t+"), text.size());
  double number = 0;
  std::string unit = lower_case({std::from_chars(start, end, number).ptr, end});
  std::erase_if(unit, [](char c) { return c == ' ' || c == '\t' || c == '\r' || c == '\n'; });
  if (unit.ends_with('b')) unit.pop_back();
  const bool binary = unit.size() == 2 && unit.ends_with('i');
  if (binary) unit.pop_back();
  const std::size_t power = unit.size() > 1 ? std::string::npos : std::string_view(" kmgt").find(unit);
  const double bytes = power == std::string::npos ? 0 : number * std::pow(binary ? 1024 : 1000, power);
  if (!(bytes >= 1 && bytes < 1e18)) {
    refuse_param(std::string(setting), "{} must be a size such as 800MB, 7.5GB or 8GiB, not \"{}\"", setting, text);
  }
  return static_cast<std::uint64_t>(std::round(bytes));
}

}  // namespace unspool
