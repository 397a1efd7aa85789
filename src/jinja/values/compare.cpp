#include "jinja/values/compare.h"

#include <algorithm>
#include <cmath>
#include <compare>
#include <functional>
#include <numeric>

#include "base/fail.h"
#include "jinja/operations/strings.h"
#include "jinja/values/containers.h"
#include "jinja/values/iteration.h"

namespace unspool::jinja {
namespace {

bool is_set_like(const Value& value) { return value.is(Kind::kKeys) || value.is(Kind::kItems); }

bool equal_containers(const Value& left, const Value& right) {
  const Nesting nesting;
  const size_t count = item_count(left).value_or(0);
  if (count != item_count(right)) return false;
  for (size_t i = 0; i < count; ++i) {
    spend(1);
    if (left.is(Kind::kDict)) {
      const Entry& entry = left.as<Dict>().entries()[i];
      const Value* other = right.as<Dict>().find(entry.first);
      if (other == nullptr || !equal(entry.second, *other)) return false;
    } else if (!equal(item_at(left, i), item_at(right, i))) {
      return false;
    }
  }
  return true;
}

std::partial_ordering order(const Value& left, const Value& right) {
  const Nesting nesting;
  if (left.is_number() && right.is_number()) return left.to_number() <=> right.to_number();
  if (left.is(Kind::kString) && right.is(Kind::kString)) {
    spend_on_bytes(std::min(left.bytes().size(), right.bytes().size()));
    return left.bytes() <=> right.bytes();
  }
  if (left.is_array() && left.kind() == right.kind()) {
    const size_t common = std::min(left.items().size(), right.items().size());
    for (size_t i = 0; i < common; ++i) {
      spend(1);
      if (!equal(left.items()[i], right.items()[i])) return order(left.items()[i], right.items()[i]);
    }
    return left.items().size() <=> right.items().size();
  }
  if (is_set_like(left) && is_set_like(right)) unsupported("comparing the views of dicts");
  left.require_defined();
  right.require_defined();
  refuse("cannot order {} and {}", left.type_name(), right.type_name());
}

bool contains(const Value& container, const Value& wanted) {
  if (container.is(Kind::kString)) return find_bytes(container.bytes(), wanted.bytes()) != std::string_view::npos;
  if (container.is(Kind::kDict) || container.is(Kind::kKeys)) return container.as<Dict>().find(wanted) != nullptr;
  if (container.is(Kind::kItems) && wanted.is(Kind::kTuple) && wanted.items().size() == 2) hash(wanted.items()[0]);
  Iterator items(container);
  for (Value item; items.next(item);) {
    if (equal(item, wanted)) return true;
  }
  return false;
}

}  // namespace

bool equal(const Value& left, const Value& right) {
  if (left.is(Kind::kString) && right.is(Kind::kString)) {
    if (left.bytes().size() != right.bytes().size()) return false;
    spend_on_bytes(left.bytes().size());
    return left.bytes() == right.bytes();
  }
  if (left.is_number() && right.is_number()) return left.to_number() == right.to_number();
  if (left.is_view() && right.is_view()) unsupported("comparing the views of dicts");
  if (left.kind() != right.kind()) return false;
  if (left.is(Kind::kUndefined) || left.is(Kind::kNone)) return true;
  if (item_count(left)) return equal_containers(left, right);
  if (left.is(Kind::kFunction) && left.object() != right.object()) unsupported("comparing functions");
  return left.object() == right.object();
}

bool compare(Comparison comparison, const Value& left, const Value& right) {
  switch (comparison) {
    case Comparison::kEqual: return equal(left, right);
    case Comparison::kUnequal: return !equal(left, right);
    case Comparison::kLess: return std::is_lt(order(left, right));
    case Comparison::kAtMost: return std::is_lteq(order(left, right));
    case Comparison::kGreater: return std::is_gt(order(left, right));
    case Comparison::kAtLeast: return std::is_gteq(order(left, right));
    case Comparison::kIn: return contains(right, left);
    case Comparison::kNotIn: break;
  }
  return !contains(right, left);
}

bool hashable(const Value& value) {
  if (!value.is(Kind::kTuple)) return !value.is(Kind::kList) && !value.is(Kind::kDict) && !is_set_like(value);
  const Nesting nesting;
  spend(value.items().size());
  return std::all_of(value.items().begin(), value.items().end(), hashable);
}

size_t hash(const Value& value) {
  const Nesting nesting;
  if (value.is(Kind::kString)) {
    spend_on_bytes(value.bytes().size());
    return std::hash<std::string_view>()(value.bytes());
  }
  if (value.is_number()) return std::hash<double>()(static_cast<double>(value.to_number()));
  if (value.is(Kind::kUndefined) || value.is(Kind::kNone)) return 0;
  if (!value.is(Kind::kTuple)) {
    if (hashable(value)) unsupported(fmt::format("a {} as a key", value.type_name()));
    refuse("a {} cannot be a key", value.type_name());
  }
  size_t mixed = 1;
  for (const Value& item : value.items()) mixed = mixed * 1'000'003 + hash(item);
  return mixed;
}

Value sorted(const Value& items, const Value& keys, bool reverse) {
  std::vector<size_t> places(items.items().size());
  std::iota(places.begin(), places.end(), size_t{0});
  std::stable_sort(places.begin(), places.end(), [&](size_t a, size_t b) {
    const std::partial_ordering found = order(keys.items()[a], keys.items()[b]);
    if (found == std::partial_ordering::unordered) unsupported("sorting NaN");
    return reverse ? std::is_gt(found) : std::is_lt(found);
  });
  List out;
  for (const size_t place : places) out.push(items.items()[place]);
  return std::move(out).finish();
}

}  // namespace unspool::jinja
