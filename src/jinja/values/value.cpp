#include "jinja/values/value.h"

#include <algorithm>
#include <array>

#include "base/fail.h"
#include "base/printable.h"

namespace unspool::jinja {

void Object::hold(const Value& value) {
  depth = std::max(depth, value.depth() + 1);
  if (depth > kMaxValueDepth) refuse("values nest more than {} levels deep", kMaxValueDepth);
}

Value Value::undefined(Value name) {
  if (!name.is(Kind::kString)) return {};
  name.kind_ = Kind::kUndefined;
  name.markup_ = false;
  return name;
}

Value Value::boolean(bool truth) {
  Value value(Kind::kBool, nullptr);
  value.int_ = truth ? 1 : 0;
  return value;
}

Value Value::integer(int64_t number) {
  Value value(Kind::kInt, nullptr);
  value.int_ = number;
  return value;
}

Value Value::natural(uint64_t number) {
  Value value = integer(static_cast<int64_t>(number));
  value.wide_ = value.int_ < 0;
  return value;
}

Value Value::real(double number) {
  Value value(Kind::kFloat, nullptr);
  value.float_ = number;
  return value;
}

Value Value::string(std::string_view bytes, std::shared_ptr<Object> owner) {
  Value value(Kind::kString, std::move(owner));
  value.chars_ = bytes.data();
  value.size_ = bytes.size();
  return value;
}

Value Value::sequence(Kind kind, std::span<const Value> items, std::shared_ptr<Object> owner) {
  Value value(kind, std::move(owner));
  value.items_ = items.data();
  value.size_ = items.size();
  return value;
}

int64_t Value::to_int() const {
  if (!is_integral()) refuse_as("an integer");
  if (wide_) unsupported("an integer beyond 64 bits");
  return int_;
}

long double Value::to_number() const {
  if (is(Kind::kFloat)) return float_;
  if (!is_integral()) refuse_as("a number");
  return wide_ ? static_cast<long double>(static_cast<uint64_t>(int_)) : static_cast<long double>(int_);
}

Value Value::window(size_t begin, size_t end) const {
  Value part = *this;
  if (is(Kind::kString)) {
    part.chars_ += begin;
  } else {
    part.items_ += begin;
  }
  part.size_ = end - begin;
  return part;
}

Value Value::with_markup(bool markup) const {
  Value value = *this;
  value.markup_ = markup;
  return value;
}

Value Value::untrusted_if(bool untrusted) const {
  Value value = *this;
  value.untrusted_ = untrusted_ || untrusted;
  return value;
}

// Namespaces and loops change, so their owners empty them, and no destructor recurses through one.
int Value::depth() const {
  return kind_ <= Kind::kString || is(Kind::kNamespace) || is(Kind::kLoop) ? 0 : object_->depth;
}

std::string_view Value::type_name() const {
  static constexpr std::array<std::string_view, 17> kNames = {
      "Undefined", "None",      "bool",        "int",        "float",     "str",       "list", "tuple",   "range",
      "dict",      "dict_keys", "dict_values", "dict_items", "generator", "namespace", "loop", "function"};
  return kNames.at(static_cast<size_t>(kind_));
}

void Value::refuse_as(std::string_view wanted) const {
  if (!is(Kind::kUndefined)) refuse("expected {}, but got {}", wanted, type_name());
  if (size_ == 0) refuse("a value is undefined");
  refuse("'{}' is undefined", printable({chars_, size_}));
}

}  // namespace unspool::jinja
