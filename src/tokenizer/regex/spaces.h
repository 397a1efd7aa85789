#pragma once

#include <cstddef>
#include <string_view>

#include "base/utf8.h"
#include "tokenizer/regex/character_set.h"

namespace unspool::text {

/// Where the white space that ends at `place` begins, but not before `limit`.
inline std::size_t skip_space_back(std::string_view text, std::size_t place, std::size_t limit) {
  while (place > limit) {
    const Character before = last_character(text.substr(0, place));
    if (!CharacterSet::space().contains(before.code)) break;
    place -= before.size;
  }
  return place;
}

/// Where the white space that begins at `place` ends.
inline std::size_t skip_space(std::string_view text, std::size_t place) {
  while (place < text.size()) {
    const Character after = first_character(text.substr(place));
    if (!CharacterSet::space().contains(after.code)) break;
    place += after.size;
  }
  return place;
}

}  // namespace unspool::text
