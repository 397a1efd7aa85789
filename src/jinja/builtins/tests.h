#pragma once

#include <string_view>

#include "jinja/values/function.h"

namespace unspool::jinja {

using Test = bool (*)(const Value& input, const Arguments& arguments);

/// What `is NAME` runs, or null.
Test find_test(std::string_view name);

}  // namespace unspool::jinja
