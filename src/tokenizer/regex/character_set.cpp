#include "tokenizer/regex/character_set.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cstdint>
#include <utility>

namespace unspool::text {
namespace {

constexpr char32_t kLastCode = 0x10FFFF;

struct StoredSet {
  std::string_view name;
  /// Hexadecimal codes and ranges, each followed by a space: "30-39 5F ".
  std::string_view ranges;
};

constexpr auto kStoredSets = std::to_array<StoredSet>({
#include "tokenizer/regex/unicode_sets.inc"
});

void parse_ranges(std::string_view text, std::vector<CharacterSet::Range>& ranges) {
  const char* const end = text.data() + text.size();
  for (const char* next = text.data(); next != end; ++next) {
    std::uint32_t first = 0;
    next = std::from_chars(next, end, first, 16).ptr;
    std::uint32_t last = first;
    if (*next == '-') next = std::from_chars(next + 1, end, last, 16).ptr;
    ranges.push_back({first, last});
  }
}

}  // namespace

CharacterSet CharacterSet::load(std::string_view prefix) {
  std::vector<Range> ranges;
  for (const StoredSet& stored : kStoredSets) {
    if (stored.name.starts_with(prefix)) parse_ranges(stored.ranges, ranges);
  }
  return of(std::move(ranges));
}

CharacterSet CharacterSet::of(std::vector<Range> ranges) {
  std::sort(ranges.begin(), ranges.end(), [](Range a, Range b) { return a.first < b.first; });
  CharacterSet set;
  for (const Range range : ranges) {
    if (!set.ranges_.empty() && set.ranges_.back().last + 1 >= range.first) {
      set.ranges_.back().last = std::max(set.ranges_.back().last, range.last);
    } else {
      set.ranges_.push_back(range);
    }
  }
  return set;
}

std::optional<CharacterSet> CharacterSet::category(std::string_view name) {
  if (name.empty() || name[0] < 'A' || name[0] > 'Z' || name == "C") return std::nullopt;
  CharacterSet set = load(name);
  if (set.ranges_.empty()) return std::nullopt;
  return set;
}

const CharacterSet& CharacterSet::space() {
  static const CharacterSet set = load("space");
  return set;
}

const CharacterSet& CharacterSet::numeric() {
  static const CharacterSet set = load("numeric");
  return set;
}

const CharacterSet& CharacterSet::punctuation() {
  static const CharacterSet set = load("punctuation");
  return set;
}

const CharacterSet& CharacterSet::word() {
  static const CharacterSet set = load("word");
  return set;
}

const CharacterSet& CharacterSet::normalizing() {
  static const CharacterSet set = load("normalizing");
  return set;
}

const CharacterSet& CharacterSet::control() {
  static const CharacterSet set = load("control");
  return set;
}

const CharacterSet& CharacterSet::accent() {
  static const CharacterSet set = load("accent");
  return set;
}

const CharacterSet& CharacterSet::chinese() {
  static const CharacterSet set = load("chinese");
  return set;
}

bool CharacterSet::contains(char32_t code) const {
  const auto range = std::partition_point(ranges_.begin(), ranges_.end(), [code](Range r) { return r.last < code; });
  return range != ranges_.end() && range->first <= code;
}

CharacterSet CharacterSet::with(const CharacterSet& other) const {
  std::vector<Range> both = ranges_;
  both.insert(both.end(), other.ranges_.begin(), other.ranges_.end());
  return of(std::move(both));
}

CharacterSet CharacterSet::complement() const {
  CharacterSet set;
  char32_t next = 0;
  for (const Range range : ranges_) {
    if (next < range.first) set.ranges_.push_back({next, range.first - 1});
    next = range.last + 1;
  }
  if (next <= kLastCode) set.ranges_.push_back({next, kLastCode});
  return set;
}

}  // namespace unspool::text
