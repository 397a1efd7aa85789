#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <string>

namespace unspool {

/// A value for each of the cache scopes that were written last.
template <class Value>
class ByScope {
 public:
  /// For a scope that has none, a default one.
  const Value& read(const std::string& scope) const {
    const auto entry = entries_.find(scope);
    return entry == entries_.end() ? default_ : entry->second.value;
  }

  Value& write(const std::string& scope) {
    Entry& entry = entries_[scope];
    entry.last_write = ++writes_;
    if (entries_.size() > kMostScopes) {
      entries_.erase(std::ranges::min_element(entries_, {}, [](const auto& each) { return each.second.last_write; }));
    }
    return entry.value;
  }

 private:
  /// Clients choose their salts, and a value may take 400 KB.
  static constexpr std::size_t kMostScopes = 128;

  struct Entry {
    Value value;
    std::int64_t last_write = 0;
  };

  std::map<std::string, Entry> entries_;
  std::int64_t writes_ = 0;
  Value default_{};
};

}  // namespace unspool
