#include "tokenizer/files/decimal.h"

#include <charconv>
#include <cmath>
#include <cstdint>
#include <limits>

namespace unspool::text {

std::optional<double> scale_digits(std::string_view number) {
  std::int64_t exponent = 0;
  if (const std::size_t mark = number.find_first_of("eE"); mark != std::string_view::npos) {
    const std::string_view power = number.substr(mark + (number[mark + 1] == '+' ? 2 : 1));
    std::int32_t stated = 0;
    if (std::from_chars(power.data(), power.data() + power.size(), stated).ec != std::errc()) return std::nullopt;
    exponent = stated;
    number = number.substr(0, mark);
  }
  const bool negative = number.starts_with('-');
  std::uint64_t digits = 0;
  bool past_point = false;
  bool full = false;
  for (const char character : number.substr(negative ? 1 : 0)) {
    const auto digit = static_cast<unsigned>(character - '0');
    if (digit > 9) {
      past_point = true;
      continue;
    }
    full = full || digits > (std::numeric_limits<std::uint64_t>::max() - digit) / 10;
    if (!full) digits = digits * 10 + digit;
    exponent += (full ? 1 : 0) - (past_point ? 1 : 0);
  }
  if (std::abs(exponent) > std::numeric_limits<double>::max_exponent10) return std::nullopt;
  const double scale = std::pow(10.0, static_cast<double>(std::abs(exponent)));
  const double size = exponent < 0 ? static_cast<double>(digits) / scale : static_cast<double>(digits) * scale;
  return negative ? -size : size;
}

}  // namespace unspool::text
