#include "jinja/values/iteration.h"

#include <array>

#include "base/fail.h"
#include "base/utf8.h"
#include "jinja/values/containers.h"

namespace unspool::jinja {

bool Generator::next(Value& item) {
  if (finished_) return false;
  if (running_) refuse("a generator asks itself for an item");
  // Two levels, for the stack that it takes.
  const std::array<Nesting, 2> nesting;
  running_ = true;
  if (!source_) source_ = start_();
  finished_ = !source_(item);
  running_ = false;
  return !finished_;
}

Iterator::Iterator(Value iterable) : iterable_(std::move(iterable)) {
  if (iterable_.is(Kind::kLoop)) unsupported("iterating over `loop`");
  if (!jinja::iterable(iterable_)) iterable_.refuse_as("something iterable");
}

bool Iterator::next(Value& item) {
  spend(1);
  if (iterable_.is(Kind::kGenerator)) return iterable_.as<Generator>().next(item);
  if (iterable_.is(Kind::kString)) {
    const std::string_view rest = iterable_.bytes().substr(position_);
    if (rest.empty()) return false;
    const size_t begin = std::exchange(position_, position_ + text::first_character(rest).size);
    item = iterable_.window(begin, position_).with_markup(false);
    return true;
  }
  if (position_ == item_count(iterable_)) return false;
  item = item_at(iterable_, position_++);
  return true;
}

bool iterable(const Value& value) {
  return item_count(value) || value.is(Kind::kString) || value.is(Kind::kGenerator) || value.is(Kind::kLoop);
}

Value to_list(const Value& value) {
  if (value.is(Kind::kList)) return value;
  List out;
  Iterator items(value);
  for (Value item; items.next(item);) out.push(item);
  return std::move(out).finish().untrusted_if(value.is_untrusted());
}

Value unpack(const Value& value, size_t count) {
  Value items = value.is_array() ? value : to_list(value);
  if (items.items().size() != count) refuse("expected {} values to unpack, but got {}", count, items.items().size());
  return items;
}

}  // namespace unspool::jinja
