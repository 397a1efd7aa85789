#include "jinja/operations/arithmetic.h"

#include <array>
#include <cmath>

#include "base/fail.h"
#include "jinja/operations/format.h"
#include "jinja/values/containers.h"
#include "jinja/values/print.h"
#include "jinja/values/text.h"

namespace unspool::jinja {
namespace {

int64_t narrow_to_int(__int128_t number) {
  if (number < INT64_MIN || number > INT64_MAX) unsupported("an integer beyond 64 bits");
  return static_cast<int64_t>(number);
}

double float_power(double base, double exponent) {
  const bool finite = std::isfinite(base) && std::isfinite(exponent);
  if (finite && base < 0 && exponent != std::floor(exponent)) unsupported("a complex number");
  const double result = std::pow(base, exponent);
  if (finite && !std::isfinite(result)) refuse("a power is out of range");
  return result;
}

double apply_to_floats(Operator operation, double left, double right) {
  if (operation == Operator::kAdd) return left + right;
  if (operation == Operator::kSubtract) return left - right;
  if (operation == Operator::kMultiply) return left * right;
  if (operation == Operator::kPower) return float_power(left, right);
  if (right == 0) refuse("division by zero");
  if (operation == Operator::kDivide) return left / right;
  // The remainder has the divisor's sign.
  const double truncated = std::fmod(left, right);
  const bool wraps = truncated != 0 && (truncated < 0) != (right < 0);
  if (operation == Operator::kModulo) return wraps ? truncated + right : std::copysign(truncated, right);
  const double quotient = (left - truncated) / right - (wraps ? 1 : 0);
  if (quotient == 0) return std::copysign(0.0, left / right);
  return std::floor(quotient) + (quotient - std::floor(quotient) > 0.5 ? 1 : 0);
}

int64_t integer_power(int64_t base, int64_t exponent) {
  int64_t result = 1;
  for (; exponent > 0; exponent /= 2) {
    if (exponent % 2 == 1) result = narrow_to_int(__int128_t{result} * base);
    if (exponent > 1) base = narrow_to_int(__int128_t{base} * base);
  }
  return result;
}

Value apply_to_integers(Operator operation, int64_t left, int64_t right) {
  const __int128_t wide = left;
  if (operation == Operator::kAdd) return Value::integer(narrow_to_int(wide + right));
  if (operation == Operator::kSubtract) return Value::integer(narrow_to_int(wide - right));
  if (operation == Operator::kMultiply) return Value::integer(narrow_to_int(wide * right));
  if (operation == Operator::kPower && right >= 0) return Value::integer(integer_power(left, right));
  if (operation == Operator::kPower || operation == Operator::kDivide) {
    const auto x = static_cast<double>(left);
    const auto y = static_cast<double>(right);
    if (std::abs(x) >= 0x1p53 || std::abs(y) >= 0x1p53) unsupported("dividing integers beyond 53 bits");
    return Value::real(apply_to_floats(operation, x, y));
  }
  if (right == 0) refuse("division by zero");
  const __int128_t quotient = wide / right - (wide % right != 0 && (left < 0) != (right < 0) ? 1 : 0);
  return Value::integer(narrow_to_int(operation == Operator::kModulo ? wide - quotient * right : quotient));
}

Value repeat(const Value& sequence, int64_t times) {
  if (sequence.is(Kind::kString)) {
    Text out;
    for (; times > 0 && !sequence.bytes().empty(); --times) out.append(sequence);
    return std::move(out).finish(sequence.is_markup());
  }
  List out;
  for (; times > 0 && !sequence.items().empty(); --times) {
    for (const Value& item : sequence.items()) out.push(item);
  }
  return std::move(out).finish(sequence.kind()).untrusted_if(sequence.is_untrusted());
}

bool repeatable(const Value& value) { return value.is(Kind::kString) || value.is_array(); }

[[noreturn]] void refuse_operands(Operator operation, const Value& left, const Value& right) {
  static constexpr std::array<std::string_view, 8> kSigns = {"+", "-", "~", "*", "/", "//", "%", "**"};
  if (operation == Operator::kSubtract && (left.is_view() || right.is_view())) unsupported("subtracting a dict's view");
  left.require_defined();
  right.require_defined();
  refuse("cannot apply {} to {} and {}", kSigns.at(static_cast<size_t>(operation)), left.type_name(),
         right.type_name());
}

}  // namespace

Value apply(Operator operation, const Value& left, const Value& right) {
  if (operation == Operator::kJoin) return Text::concatenate(to_string(left), to_string(right));
  if (operation == Operator::kAdd && left.is(Kind::kString) && right.is(Kind::kString)) {
    if (!left.is_markup() && !right.is_markup()) return Text::concatenate(left, right);
    return Text::concatenate(escape_html(left), escape_html(right)).with_markup(true);
  }
  const bool untrusted = left.is_untrusted() || right.is_untrusted();
  if (left.is_integral() && right.is_integral()) {
    return apply_to_integers(operation, left.to_int(), right.to_int()).untrusted_if(untrusted);
  }
  if (left.is_number() && right.is_number()) {
    const double result =
        apply_to_floats(operation, static_cast<double>(left.to_number()), static_cast<double>(right.to_number()));
    return Value::real(result).untrusted_if(untrusted);
  }
  if (operation == Operator::kAdd && left.is_array() && left.kind() == right.kind()) {
    return List::concatenate(left, right).untrusted_if(untrusted);
  }
  if (operation == Operator::kMultiply && repeatable(left)) return repeat(left, right.to_int());
  if (operation == Operator::kMultiply && repeatable(right)) return repeat(right, left.to_int());
  if (operation == Operator::kModulo && left.is(Kind::kString)) return format_percent(left, right);
  refuse_operands(operation, left, right);
}

Value apply_sign(const Value& number, bool negate) {
  if (!number.is_number()) number.refuse_as("a number");
  return apply(Operator::kMultiply, number, Value::integer(negate ? -1 : 1));
}

}  // namespace unspool::jinja
