#pragma once

// Python's classes of characters, and its changes of case.

#include <string_view>

#include "jinja/values/value.h"

namespace unspool::jinja {

bool is_space(char32_t code);
bool is_line_break(char32_t code);
bool is_printable(char32_t code);
bool is_letter(char32_t code);
bool is_decimal(char32_t code);
bool is_digit(char32_t code);
bool is_alphanumeric(char32_t code);

/// str.islower() and str.isupper().
bool is_lower(std::string_view bytes);
bool is_upper(std::string_view bytes);

enum class Case : uint8_t { kLower, kUpper, kCapitalized, kTitle };

Value change_case(const Value& string, Case wanted);

}  // namespace unspool::jinja
