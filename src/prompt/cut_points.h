#pragma once

#include <cstddef>
#include <string_view>

namespace unspool::text {

// Both take valid UTF-8, and cut between lines where they can.

/// The end of `prefix`: at most `most` bytes, and at least `least` if a line starts between the two. Of those lines,
/// the one with the lowest hash wins. So the cut stays where it is while the bounds move, until it falls outside them
/// or a lower line comes in, and it does not depend on where the text begins.
std::string_view steady_tail(std::string_view prefix, std::size_t least, std::size_t most);

/// The start of `suffix`: at most `most` bytes.
std::string_view head_lines(std::string_view suffix, std::size_t most);

/// The last place at or before `offset` that is not inside a character.
std::size_t character_start(std::string_view text, std::size_t offset);

}  // namespace unspool::text
