#pragma once

#include "jinja/values/value.h"

namespace unspool::jinja {

/// `value.name`, which prefers a method to an item, so `schema.items` is never a dict's item.
Value get_attribute(const Value& value, const Value& name);
/// `value[key]`, which prefers an item to a method.
Value get_item(const Value& value, const Value& key);
/// `value[start:stop:step]`, with None for what is left out.
Value get_slice(const Value& value, const Value& start, const Value& stop, const Value& step);

}  // namespace unspool::jinja
