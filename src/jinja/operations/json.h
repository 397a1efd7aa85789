#pragma once

#include <nlohmann/json_fwd.hpp>
#include <optional>

#include "jinja/values/value.h"

namespace unspool::jinja {

/// The value borrows its strings from `json`. Adds the input's size, as Limits defines it, to `size`.
Value import_json(const nlohmann::ordered_json& json, bool untrusted, size_t& size);

/// The options of Python's json.dumps(). The values are strings.
struct JsonStyle {
  bool ensure_ascii = false;
  bool sort_keys = false;
  std::optional<Value> indent;
  Value item_separator;
  Value key_separator;
};

Value dump_json(const Value& value, const JsonStyle& style);

}  // namespace unspool::jinja
