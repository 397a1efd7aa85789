#pragma once

// Python's operations on strings. They keep the marks of untrusted bytes, and a Markup stays a Markup.

#include <cstdint>
#include <string_view>

#include "jinja/values/value.h"

namespace unspool::jinja {

size_t count_characters(std::string_view bytes);
/// The offset of the character that `index` names, from the end if it is negative. It stops at either end.
size_t character_offset(std::string_view bytes, int64_t index);

/// The offset of the first or the last match, or npos.
size_t find_bytes(std::string_view bytes, std::string_view wanted, size_t from = 0);
size_t find_last_bytes(std::string_view bytes, std::string_view wanted);

/// `characters` is null or None for white space.
Value strip(const Value& string, const Value* characters, bool left, bool right);
/// `separator` is null or None for white space. A negative `most` is no limit, here and in replace().
Value split(const Value& string, const Value* separator, int64_t most, bool from_end = false);
Value split_lines(const Value& string, bool keep_ends);
Value replace(const Value& string, const Value& old, const Value& replacement, int64_t most);

}  // namespace unspool::jinja
