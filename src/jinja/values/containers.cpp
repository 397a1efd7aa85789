#include "jinja/values/containers.h"

#include <algorithm>

#include "base/fail.h"
#include "jinja/values/compare.h"
#include "jinja/values/loop.h"

namespace unspool::jinja {

void List::reserve(size_t size) {
  if (size <= items_.capacity()) return;
  size = std::max(size, 2 * items_.capacity());
  charge.add((size - items_.capacity()) * sizeof(Value));
  items_.reserve(size);
}

void List::push(Value item) {
  spend(1);
  hold(item);
  reserve(items_.size() + 1);
  items_.push_back(std::move(item));
}

Value List::finish(Kind kind) && {
  const auto owner = std::make_shared<List>(std::move(*this));
  return Value::sequence(kind, owner->items_, owner);
}

Value List::concatenate(const Value& left, const Value& right) {
  const std::span<const Value> head = left.items();
  const std::span<const Value> tail = right.items();
  const size_t size = head.size() + tail.size();
  List& owner = left.as<List>();
  // An item that is less deep than the owner cannot hold the owner, so no cycle forms.
  if (head.data() + head.size() == owner.items_.data() + owner.size() &&
      tail.size() <= owner.items_.capacity() - owner.size() &&
      std::all_of(tail.begin(), tail.end(), [&](const Value& item) { return item.depth() < owner.depth; })) {
    for (const Value& item : tail) owner.push(item);
    return Value::sequence(left.kind(), {head.data(), size}, left.object());
  }
  List out;
  out.reserve(size + size / 2);
  for (const Value& item : head) out.push(item);
  for (const Value& item : tail) out.push(item);
  return std::move(out).finish(left.kind());
}

Value make_tuple(std::initializer_list<Value> items) {
  List out;
  out.reserve(items.size());
  for (const Value& item : items) out.push(item);
  return std::move(out).finish(Kind::kTuple);
}

void Dict::reserve(size_t size) {
  if (size <= entries_.capacity()) return;
  size = std::max(size, 2 * entries_.capacity());
  charge.add((size - entries_.capacity()) * (sizeof(Entry) + 32));
  entries_.reserve(size);
}

size_t Dict::position(const Value& key) const {
  if (entries_.size() > kMostUnindexed) {
    const auto [first, last] = positions_by_hash_.equal_range(hash(key));
    const auto found = std::find_if(first, last, [&](const auto& at) { return equal(entries_[at.second].first, key); });
    return found == last ? entries_.size() : found->second;
  }
  if (!key.is(Kind::kString)) hash(key);
  size_t i = 0;
  while (i < entries_.size() && !equal(entries_[i].first, key)) ++i;
  return i;
}

const Value* Dict::find(const Value& key) const {
  const size_t i = position(key);
  return i < entries_.size() ? &entries_[i].second : nullptr;
}

void Dict::set(const Value& key, Value value) {
  spend(1);
  hold(key);
  hold(value);
  if (const size_t i = position(key); i < entries_.size()) {
    entries_[i].second = std::move(value);
    return;
  }
  reserve(entries_.size() + 1);
  entries_.emplace_back(key, std::move(value));
  if (entries_.size() <= kMostUnindexed) return;
  for (size_t i = positions_by_hash_.size(); i < entries_.size(); ++i) {
    positions_by_hash_.emplace(hash(entries_[i].first), i);
  }
}

void Dict::clear() {
  entries_.clear();
  positions_by_hash_.clear();
}

Value Dict::finish() && { return {Kind::kDict, std::make_shared<Dict>(std::move(*this))}; }

Value make_range(int64_t start, int64_t stop, int64_t step) {
  constexpr int kMostItems = 100'000;  // As in Jinja's sandbox.
  if (step == 0) refuse("the step of a range is zero");
  const __int128_t distance = (__int128_t{stop} - start) * (step > 0 ? 1 : -1);
  const __int128_t stride = step > 0 ? step : -__int128_t{step};
  const __int128_t count = distance > 0 ? (distance + stride - 1) / stride : 0;
  if (count > kMostItems) refuse("a range has more than {} items", kMostItems);
  auto range = std::make_shared<Progression>();
  range->start = start;
  range->step = step;
  range->count = static_cast<size_t>(count);
  return {Kind::kRange, std::move(range)};
}

std::optional<size_t> item_count(const Value& value) {
  if (value.is_array()) return value.items().size();
  if (value.is(Kind::kDict) || value.is_view()) return value.as<Dict>().entries().size();
  if (value.is(Kind::kRange)) return value.as<Progression>().count;
  if (value.is(Kind::kUndefined)) return 0;
  return std::nullopt;
}

Value item_at(const Value& value, size_t index) {
  if (value.is_array()) return value.items()[index];
  if (value.is(Kind::kRange)) {
    const auto& range = value.as<Progression>();
    return Value::integer(static_cast<int64_t>(range.start + __int128_t{range.step} * index));
  }
  const Entry& entry = value.as<Dict>().entries()[index];
  if (value.is(Kind::kItems)) return make_tuple({entry.first, entry.second}).untrusted_if(value.is_untrusted());
  return value.is(Kind::kValues) ? entry.second : entry.first;
}

bool truthy(const Value& value) {
  if (value.is(Kind::kBool)) return value.to_int() != 0;
  if (value.is_number()) return value.to_number() != 0;
  if (value.is(Kind::kString)) return !value.bytes().empty();
  if (value.is(Kind::kLoop)) return value.as<Loop>().length() != 0;
  return !value.is(Kind::kNone) && item_count(value).value_or(1) != 0;
}

}  // namespace unspool::jinja
