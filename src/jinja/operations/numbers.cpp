#include "jinja/operations/numbers.h"

#include <array>
#include <charconv>
#include <cmath>

#include "base/fail.h"
#include "base/utf8.h"
#include "jinja/values/characters.h"

namespace unspool::jinja {
namespace {

// The text as from_chars() takes it: without a plus sign, or underscores between digits.
std::string plain_digits(std::string_view digits) {
  spend(digits.size());
  const auto digit_at = [&](size_t i) { return i < digits.size() && digits[i] >= '0' && digits[i] <= '9'; };
  std::string plain;
  for (size_t i = 0; i < digits.size();) {
    const text::Character next = text::first_character(digits.substr(i));
    if (next.size > 1 && is_decimal(next.code)) unsupported("reading digits outside ASCII as a number");
    if (next.code != '_' || !digit_at(i - 1) || !digit_at(i + 1)) plain += digits[i];
    i += next.size;
  }
  if (plain.starts_with('+') && !plain.starts_with("+-")) plain.erase(0, 1);
  return plain;
}

template <class Number>
std::optional<Number> parse_whole(std::string_view digits, std::string_view if_out_of_range) {
  const std::string plain = plain_digits(digits);
  Number number = 0;
  const auto [end, error] = std::from_chars(plain.data(), plain.data() + plain.size(), number);
  // from_chars() would take "nan(1)".
  if (error == std::errc::invalid_argument || end != plain.data() + plain.size() || plain.ends_with(')')) {
    return std::nullopt;
  }
  if (error != std::errc()) unsupported(if_out_of_range);
  return number;
}

}  // namespace

std::optional<int64_t> parse_int(std::string_view digits) {
  return parse_whole<int64_t>(digits, "an integer beyond 64 bits");
}

std::optional<double> parse_float(std::string_view digits) {
  return parse_whole<double>(digits, "a number beyond the range of a float");
}

int64_t truncate_to_int(double number) {
  if (!std::isfinite(number)) refuse("cannot make an integer of {}", number);
  if (std::abs(number) >= 0x1p63) unsupported("an integer beyond 64 bits");
  return static_cast<int64_t>(number);
}

std::string fixed_digits(double number, int64_t decimals) {
  if (decimals < 0 || decimals > 100) unsupported("a precision outside 0 to 100");
  spend(32);
  std::array<char, 512> buffer{};
  char* const first = buffer.data();
  const auto written =
      std::to_chars(first, first + buffer.size(), number, std::chars_format::fixed, static_cast<int>(decimals));
  return {first, written.ptr};
}

}  // namespace unspool::jinja
