#pragma once

#include <functional>

#include "jinja/values/value.h"

namespace unspool::jinja {

/// Writes the next item and returns true, or returns false at the end.
using Source = std::function<bool(Value&)>;

/// As in Python, it runs no code until it is asked for an item, and gives each item once.
class Generator : public Object {
 public:
  explicit Generator(std::function<Source()> start) : start_(std::move(start)) {}

  bool next(Value& item);

 private:
  std::function<Source()> start_;
  Source source_;
  bool running_ = false;
  bool finished_ = false;
};

class Iterator {
 public:
  /// Refuses a value that is not iterable.
  explicit Iterator(Value iterable);

  bool next(Value& item);

 private:
  Value iterable_;
  size_t position_ = 0;
};

bool iterable(const Value& value);
/// Python's list().
Value to_list(const Value& value);
/// A list of exactly `count` items, as an assignment to that many names needs.
Value unpack(const Value& value, size_t count);

}  // namespace unspool::jinja
