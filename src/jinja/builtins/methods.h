#pragma once

#include <optional>
#include <string_view>

#include "jinja/values/function.h"

namespace unspool::jinja {

using Method = Value (*)(const Value& self, const Arguments& arguments);

/// The bound method, or nothing where Python's type has no attribute of that name. As in Jinja's immutable sandbox, a
/// method that would change a list or dict is undefined.
std::optional<Value> find_method(const Value& self, const Value& name);

/// Null where it is not one of those that are supported.
Method find_string_method(std::string_view name);

}  // namespace unspool::jinja
