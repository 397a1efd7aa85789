#pragma once

#include <optional>
#include <string_view>

namespace unspool::text {

/// Reads a JSON number as `tokenizers` does: its digits as one integer, scaled by a power of ten. That rounds twice, so
/// the last bit is often not the nearest, and that bit decides between Unigram cuts that would otherwise tie.
/// Nothing where the power is beyond a double.
std::optional<double> scale_digits(std::string_view number);

}  // namespace unspool::text
