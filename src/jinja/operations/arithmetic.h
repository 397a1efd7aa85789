#pragma once

#include "jinja/values/value.h"

namespace unspool::jinja {

/// kJoin is `~`.
enum class Operator : uint8_t { kAdd, kSubtract, kJoin, kMultiply, kDivide, kFloorDivide, kModulo, kPower };

Value apply(Operator operation, const Value& left, const Value& right);
/// Unary minus, or else unary plus.
Value apply_sign(const Value& number, bool negate);

}  // namespace unspool::jinja
