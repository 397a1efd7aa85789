#pragma once

#include <optional>

#include "jinja/values/containers.h"
#include "jinja/values/iteration.h"

namespace unspool::jinja {

/// The variable `loop`. As in Jinja, it takes items from its source only when it must, which a loop's `if` can notice.
class Loop : public Object {
 public:
  /// `count` is the number of items, where that is known without taking them.
  Loop(Source source, std::optional<size_t> count) : source_(std::move(source)), count_(count) {}

  bool advance(Value& item);
  size_t length();
  /// Lets go of the source and of all values. The loop cannot be used afterwards.
  void end();

  static Value attribute(const Value& loop, const Value& name);

 private:
  bool has_item(size_t index);
  void require_running() const;

  Source source_;
  std::optional<size_t> count_;
  List taken_;
  size_t visited_ = 0;
  Value last_changed_;
  bool taking_ = false;
};

}  // namespace unspool::jinja
