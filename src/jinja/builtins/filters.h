#pragma once

#include <string_view>

#include "jinja/values/function.h"

namespace unspool::jinja {

using Filter = Value (*)(const Value& input, const Arguments& arguments);

/// Null for a name that transformers does not know. A filter that only this interpreter lacks refuses when it runs.
Filter find_filter(std::string_view name);
/// Those that take a sequence, or null.
Filter find_sequence_filter(std::string_view name);

}  // namespace unspool::jinja
