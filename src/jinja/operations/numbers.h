#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "jinja/values/value.h"

namespace unspool::jinja {

/// Python's int() and float() of a string without white space around it, or nothing where they raise ValueError.
std::optional<int64_t> parse_int(std::string_view digits);
std::optional<double> parse_float(std::string_view digits);

/// Python's int() of a float.
int64_t truncate_to_int(double number);
/// A finite number, correctly rounded to `decimals` places.
std::string fixed_digits(double number, int64_t decimals);

}  // namespace unspool::jinja
