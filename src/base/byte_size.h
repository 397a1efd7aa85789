#pragma once

#include <cstdint>
#include <string>

namespace unspool {

/// A size for people, such as "269 MB" or "15.2 GB", in powers of 1,000.
std::string format_bytes(std::uint64_t bytes);

}  // namespace unspool
