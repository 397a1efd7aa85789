#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace unspool {

/// A size for people, such as "269 MB" or "15.2 GB", in powers of 1,000.
std::string format_bytes(std::uint64_t bytes);

/// Reads a size such as "800MB", "7.5 gb" or "8GiB". Throws InputError, naming `setting`, for anything else.
std::uint64_t parse_bytes(std::string_view setting, std::string_view text);

}  // namespace unspool
