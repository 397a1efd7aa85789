#pragma once

#include <cstdint>
#include <cstring>
#include <string_view>

#include "base/fail.h"

namespace unspool {

/// Part of an untrusted little-endian file. A read that leaves it throws InputError, naming `what` was read.
class Bytes {
 public:
  Bytes() = default;
  explicit Bytes(std::string_view data) : data_(data) {}

  std::string_view text() const { return data_; }
  std::size_t size() const { return data_.size(); }

  Bytes slice(std::uint64_t offset, std::uint64_t count, std::string_view what) const {
    if (offset > size() || count > size() - offset) {
      refuse("truncated or damaged: {} takes {} bytes from offset {}, of {} in all", what, count, offset, size());
    }
    return Bytes(data_.substr(offset, count));
  }

  /// `offset` is at most size().
  Bytes from(std::size_t offset) const { return Bytes(data_.substr(offset)); }

  template <class T>
  T read(std::uint64_t offset, std::string_view what) const {
    T value;
    std::memcpy(&value, slice(offset, sizeof(T), what).data_.data(), sizeof(T));
    return value;
  }

  /// The text from `offset` to the next NUL.
  std::string_view string_at(std::uint64_t offset, std::string_view what) const {
    const std::size_t end = data_.find('\0', offset);
    if (end == std::string_view::npos) refuse("truncated or damaged: {} lies outside its table", what);
    return data_.substr(offset, end - offset);
  }

  /// Where `needle` first occurs at or after `offset`, or size().
  std::size_t find(std::string_view needle, std::size_t offset = 0) const {
    if (offset >= size()) return size();
    const void* found = ::memmem(data_.data() + offset, size() - offset, needle.data(), needle.size());
    return found == nullptr ? size() : static_cast<const char*>(found) - data_.data();
  }

 private:
  std::string_view data_;
};

}  // namespace unspool
