#pragma once

#include "jinja/values/value.h"

namespace unspool::jinja {

enum class Comparison : uint8_t { kEqual, kUnequal, kLess, kAtMost, kGreater, kAtLeast, kIn, kNotIn };

bool equal(const Value& left, const Value& right);
bool compare(Comparison comparison, const Value& left, const Value& right);

bool hashable(const Value& value);
/// Refuses a value that is not hashable.
size_t hash(const Value& value);

/// A list of the items in the stable order of their keys, as Python's sorted() gives.
Value sorted(const Value& items, const Value& keys, bool reverse);

}  // namespace unspool::jinja
