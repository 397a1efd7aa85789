#pragma once

#include <initializer_list>
#include <optional>
#include <unordered_map>
#include <utility>
#include <vector>

#include "jinja/values/value.h"

namespace unspool::jinja {

/// The items of a list or tuple.
class List : public Object {
 public:
  void reserve(size_t size);
  void push(Value item);
  void clear() { items_.clear(); }
  size_t size() const { return items_.size(); }
  const Value& operator[](size_t index) const { return items_[index]; }

  Value finish(Kind kind = Kind::kList) &&;

  /// Joins two arrays of one kind. It extends `left` in place where it can.
  static Value concatenate(const Value& left, const Value& right);

 private:
  std::vector<Value> items_;
};

Value make_tuple(std::initializer_list<Value> items);

using Entry = std::pair<Value, Value>;

/// The entries of a dict or namespace, in the order of insertion.
class Dict : public Object {
 public:
  void reserve(size_t size);
  void set(const Value& key, Value value);
  void clear();
  /// Null where the key is absent. Refuses a key that cannot be hashed.
  const Value* find(const Value& key) const;
  const std::vector<Entry>& entries() const { return entries_; }

  Value finish() &&;

 private:
  static constexpr size_t kMostUnindexed = 16;

  size_t position(const Value& key) const;

  std::vector<Entry> entries_;
  std::unordered_multimap<size_t, size_t> positions_by_hash_;
};

/// What range() gives.
struct Progression : Object {
  int64_t start = 0;
  int64_t step = 1;
  size_t count = 0;
};

Value make_range(int64_t start, int64_t stop, int64_t step);

/// The number of items in an array, range, dict or view, and 0 for Undefined. Other values have none.
std::optional<size_t> item_count(const Value& value);
/// The item that iteration gives at `index`, which is below item_count().
Value item_at(const Value& value, size_t index);

/// Python's bool().
bool truthy(const Value& value);

}  // namespace unspool::jinja
