#include "jinja/builtins/access.h"

#include <algorithm>
#include <optional>

#include "base/fail.h"
#include "jinja/builtins/methods.h"
#include "jinja/operations/strings.h"
#include "jinja/values/compare.h"
#include "jinja/values/containers.h"
#include "jinja/values/iteration.h"
#include "jinja/values/loop.h"
#include "jinja/values/text.h"

namespace unspool::jinja {
namespace {

std::optional<Value> own_attribute(const Value& value, const Value& name) {
  if (value.is(Kind::kLoop)) return Loop::attribute(value, name);
  if (!value.is(Kind::kNamespace)) return find_method(value, name);
  const Value* found = value.as<Dict>().find(name);
  return found != nullptr ? *found : Value::undefined(name);
}

Value character_at(const Value& string, int64_t index) {
  const std::string_view bytes = string.bytes();
  const size_t begin = character_offset(bytes, index);
  const size_t end = index == -1 ? bytes.size()
                     : index < 0 ? character_offset(bytes, index + 1)
                                 : begin + character_offset(bytes.substr(begin), 1);
  return begin < end ? string.window(begin, end) : Value();
}

// The items that a slice picks from `size`.
struct Picks {
  int64_t first = 0;
  int64_t step = 1;
  int64_t count = 0;

  size_t operator[](int64_t i) const { return static_cast<size_t>(first + i * step); }
};

Picks pick(size_t size, const Value& start, const Value& stop, int64_t step) {
  const auto total = static_cast<int64_t>(size);
  const int64_t low = step < 0 ? -1 : 0;
  const int64_t high = total + low;
  const auto place = [&](const Value& bound, int64_t fallback) {
    if (bound.is(Kind::kNone)) return fallback;
    return std::clamp(bound.to_int() + (bound.to_int() < 0 ? total : 0), low, high);
  };
  const int64_t first = place(start, step < 0 ? high : low);
  const int64_t end = place(stop, step < 0 ? low : high);
  const bool any = step < 0 ? end < first : first < end;
  return {first, step, any ? (end - first - (step < 0 ? -1 : 1)) / step + 1 : 0};
}

Value slice_string(const Value& string, const Value& start, const Value& stop, int64_t step) {
  const std::string_view bytes = string.bytes();
  if (step == 1) {
    const size_t begin = start.is(Kind::kNone) ? 0 : character_offset(bytes, start.to_int());
    const size_t end = stop.is(Kind::kNone) ? bytes.size() : character_offset(bytes, stop.to_int());
    return string.window(begin, std::max(begin, end));
  }
  const Value characters = to_list(string);
  const Picks picks = pick(characters.items().size(), start, stop, step);
  Text out;
  for (int64_t i = 0; i < picks.count; ++i) out.append(characters.items()[picks[i]]);
  return std::move(out).finish(string.is_markup());
}

Value slice_range(const Progression& range, const Picks& picks) {
  auto part = std::make_shared<Progression>();
  part->count = static_cast<size_t>(picks.count);
  if (picks.count > 0) part->start = static_cast<int64_t>(range.start + __int128_t{range.step} * picks.first);
  if (__builtin_mul_overflow(range.step, picks.step, &part->step)) unsupported("an integer beyond 64 bits");
  return {Kind::kRange, std::move(part)};
}

}  // namespace

Value get_attribute(const Value& value, const Value& name) {
  value.require_defined();
  if (std::optional<Value> found = own_attribute(value, name)) return std::move(*found);
  const Value* item = value.is(Kind::kDict) ? value.as<Dict>().find(name) : nullptr;
  if (item == nullptr) return Value::undefined(name);
  if (name.bytes().starts_with("__") && name.bytes().ends_with("__")) unsupported("a key like __this__ after a dot");
  return *item;
}

Value get_item(const Value& value, const Value& key) {
  value.require_defined();
  if (value.is(Kind::kDict) && hashable(key)) {
    if (const Value* item = value.as<Dict>().find(key)) return *item;
  }
  if (key.is(Kind::kString)) return own_attribute(value, key).value_or(Value::undefined(key));
  if (!key.is_integral()) return {};
  if (value.is(Kind::kString)) return character_at(value, key.to_int());
  if (!value.is_array() && !value.is(Kind::kRange)) return {};
  const auto count = static_cast<int64_t>(item_count(value).value_or(0));
  const int64_t index = key.to_int() + (key.to_int() < 0 ? count : 0);
  return index >= 0 && index < count ? item_at(value, static_cast<size_t>(index)) : Value();
}

Value get_slice(const Value& value, const Value& start, const Value& stop, const Value& step) {
  const int64_t stride = step.is(Kind::kNone) ? 1 : step.to_int();
  if (stride == 0) refuse("the step of a slice is zero");
  if (value.is(Kind::kString)) return slice_string(value, start, stop, stride);
  if (!value.is_array() && !value.is(Kind::kRange)) value.refuse_as("a sequence to slice");
  const Picks picks = pick(item_count(value).value_or(0), start, stop, stride);
  if (value.is(Kind::kRange)) return slice_range(value.as<Progression>(), picks);
  if (stride == 1) return value.window(picks[0], picks[picks.count]);
  List out;
  for (int64_t i = 0; i < picks.count; ++i) out.push(value.items()[picks[i]]);
  return std::move(out).finish(value.kind()).untrusted_if(value.is_untrusted());
}

}  // namespace unspool::jinja
