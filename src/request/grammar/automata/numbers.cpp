#include "request/grammar/automata/numbers.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <nlohmann/json.hpp>

namespace unspool::grammar {
namespace {

struct Decimal {
  explicit Decimal(const OrderedJson& number) {
    std::string text = number.dump();
    if (number.is_number_float()) {
      std::array<char, 400> digits{};
      char* const first = digits.data();
      text.assign(first,
                  std::to_chars(first, first + digits.size(), number.get<double>(), std::chars_format::fixed).ptr);
    }
    const bool has_sign = text.starts_with('-');
    is_negative = has_sign && text != "-0";
    const std::size_t point = std::min(text.find('.'), text.size());
    whole = text.substr(has_sign ? 1 : 0, has_sign ? point - 1 : point);
    fraction = text.substr(std::min(point + 1, text.size()));
  }

  bool is_negative = false;
  std::string whole;
  std::string fraction;
};

int order_of(int left, int right) { return left < right ? -1 : left > right ? 1 : 0; }

/// A state is whether there was a sign, whether there was a point, the count of digits since, and how they compare.
Automaton within(const NumberBound& bound, Budget& budget) {
  const Decimal limit(*bound.value);
  const auto wholes = static_cast<int>(limit.whole.size());
  const auto fractions = static_cast<int>(limit.fraction.size());
  const auto visit = [&](const Automaton::Key& key, const Automaton::AddEdge& add) {
    const int negative = key[0];
    const bool in_fraction = key[1] != 0;
    const int count = key[2];
    const int order = key[3];
    const int so_far = in_fraction || count == wholes ? order : order_of(count, wholes);
    if (!in_fraction && count == 0) add({'-', '-'}, {1, 0, 0, 0});
    if (!in_fraction) add({'.', '.'}, {negative, 1, 0, so_far});
    const std::string& digits = in_fraction ? limit.fraction : limit.whole;
    for (char32_t digit = '0'; digit <= '9'; ++digit) {
      const int next = order != 0 ? order : order_of(digit, count < std::ssize(digits) ? digits[count] : '0');
      if (in_fraction) {
        add({digit, digit}, {negative, 1, next == 0 ? std::min(count + 1, fractions) : 0, next});
      } else {
        add({digit, digit}, {negative, 0, std::min(count + 1, wholes + 1), count < wholes ? next : 1});
      }
    }
    const int size = so_far == 0 && (in_fraction ? count : 0) < fractions ? -1 : so_far;
    const int value = negative != 0 ? (limit.is_negative ? -size : -1) : (limit.is_negative ? 1 : size);
    return value == 0 ? !bound.is_exclusive : (value < 0) == bound.is_upper;
  };
  return Automaton::explore({0, 0, 0, 0}, visit, budget);
}

/// No number is -0. A fraction ends at `digits` digits in all, and the part before it at `whole_digits`.
Automaton plain_numbers(int whole_digits, int digits, Budget& budget) {
  enum Part { kNothing, kZero, kWhole, kPoint, kFraction };
  // A state is the part that was read last, the count of digits, and whether one that is not 0 is owed.
  const auto visit = [&](const Automaton::Key& key, const Automaton::AddEdge& add) {
    const int part = key[0];
    const int count = key[1];
    const int owes = key[2];
    if (part == kNothing) {
      if (owes == 0) add({'-', '-'}, {kNothing, 0, 1});
      add({'0', '0'}, {kZero, 1, owes});
      add({'1', '9'}, {kWhole, 1, 0});
    } else if (part == kZero || part == kWhole) {
      if (count < digits) add({'.', '.'}, {kPoint, count, owes});
      if (part == kWhole && count < whole_digits) add({'0', '9'}, {kWhole, count + 1, 0});
    } else if (count < digits) {
      add({'0', '0'}, {kFraction, count + 1, owes});
      add({'1', '9'}, {kFraction, count + 1, 0});
    }
    return part != kNothing && part != kPoint && owes == 0;
  };
  return Automaton::explore({kNothing, 0, 0}, visit, budget);
}

}  // namespace

Automaton numbers_within(const std::vector<NumberBound>& bounds, bool only_integers, Budget& budget) {
  int whole_digits = 19;
  int digits = 15;
  for (const NumberBound& bound : bounds) {
    const Decimal limit(*bound.value);
    // Only a bound that keeps a number away from 0 calls for more digits.
    if (bound.is_upper == limit.is_negative) whole_digits = std::max<int>(whole_digits, limit.whole.size() + 1);
    if (!limit.fraction.empty()) digits = std::max<int>(digits, limit.whole.size() + limit.fraction.size());
  }
  Automaton numbers = plain_numbers(whole_digits, only_integers ? 0 : digits, budget);
  for (const NumberBound& bound : bounds) numbers = numbers.intersect(within(bound, budget), budget).minimise(budget);
  return numbers;
}

Automaton multiples_of(const OrderedJson& number, Budget& budget) {
  const Decimal step(number);
  const std::string digits = step.whole + step.fraction;
  if (digits.size() - digits.find_first_not_of('0') > 4) throw Unenforceable("it has more than 4 digits");
  const int modulus = std::stoi(digits);
  const auto places = static_cast<int>(step.fraction.size());
  // A state is the remainder of the digits, and how many follow the point, or -1 before it.
  const auto visit = [&](const Automaton::Key& key, const Automaton::AddEdge& add) {
    const int remainder = key[0];
    const int after = key[1];
    if (after < 0 && remainder == 0) add({'-', '-'}, key);
    if (after < 0) add({'.', '.'}, {remainder, 0});
    if (after == places) {
      add({'0', '0'}, key);
    } else {
      for (int digit = 0; digit <= 9; ++digit) {
        const char32_t code = '0' + digit;
        add({code, code}, {(10 * remainder + digit) % modulus, after < 0 ? after : after + 1});
      }
    }
    int padded = remainder;
    for (int place = std::max(after, 0); place < places; ++place) padded = 10 * padded % modulus;
    return padded == 0;
  };
  return Automaton::explore({0, -1}, visit, budget).minimise(budget);
}

}  // namespace unspool::grammar
