#pragma once

#include "jinja/values/function.h"
#include "jinja/values/value.h"

namespace unspool::jinja {

/// `pattern % values`, for the conversions s, r, d, i and f.
Value format_percent(const Value& pattern, const Value& values);
/// `pattern.format(...)`, for fields without a format specification.
Value format_braces(const Value& pattern, const Arguments& arguments);

}  // namespace unspool::jinja
