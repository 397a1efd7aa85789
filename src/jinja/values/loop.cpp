#include "jinja/values/loop.h"

#include <cstdint>

#include "base/fail.h"
#include "jinja/values/compare.h"
#include "jinja/values/function.h"

namespace unspool::jinja {

void Loop::require_running() const {
  if (!source_) unsupported("using `loop` after its loop has ended");
}

bool Loop::has_item(size_t index) {
  while (index >= taken_.size() && count_ != taken_.size()) {
    if (taking_) refuse("the condition of a loop asks the loop for an item");
    taking_ = true;
    if (Value item; source_(item)) {
      taken_.push(std::move(item));
    } else {
      count_ = taken_.size();
    }
    taking_ = false;
  }
  return index < taken_.size();
}

bool Loop::advance(Value& item) {
  if (!has_item(visited_)) return false;
  item = taken_[visited_++];
  return true;
}

size_t Loop::length() {
  require_running();
  if (!count_) has_item(SIZE_MAX);
  return count_.value_or(0);
}

void Loop::end() {
  source_ = nullptr;
  taken_.clear();
  last_changed_ = {};
}

Value Loop::attribute(const Value& loop, const Value& name) {
  Loop& self = loop.as<Loop>();
  self.require_running();
  const std::string_view word = name.bytes();
  const size_t index = self.visited_ - 1;
  if (word == "index0") return Value::natural(index);
  if (word == "index") return Value::natural(index + 1);
  if (word == "first") return Value::boolean(index == 0);
  if (word == "last") return Value::boolean(!self.has_item(index + 1));
  if (word == "previtem" && index > 0) return self.taken_[index - 1];
  if (word == "nextitem" && self.has_item(index + 1)) return self.taken_[index + 1];
  if (word == "length") return Value::natural(self.length());
  if (word == "revindex") return Value::natural(self.length() - index);
  if (word == "revindex0") return Value::natural(self.length() - index - 1);
  if (word == "depth") return Value::integer(1);
  if (word == "depth0") return Value::integer(0);
  if (word != "cycle" && word != "changed") return Value::undefined(name);
  return make_function([loop, cycle = word == "cycle"](const Arguments& arguments) {
    Loop& running = loop.as<Loop>();
    running.require_running();
    if (!arguments.keywords.empty()) refuse("the methods of `loop` take no keywords");
    if (cycle) {
      if (arguments.positional.empty()) refuse("loop.cycle() needs an item");
      return arguments.positional[(running.visited_ - 1) % arguments.positional.size()];
    }
    List items;
    for (const Value& item : arguments.positional) items.push(item);
    const Value previous = std::exchange(running.last_changed_, std::move(items).finish());
    return Value::boolean(!equal(previous, running.last_changed_));
  });
}

}  // namespace unspool::jinja
