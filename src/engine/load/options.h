#pragma once

#include <string_view>
#include <vector>

#include "unspool/engine.h"

namespace unspool {

/// Throws InputError, naming the option, for a count that is out of its range.
void check_counts(const EngineOptions& options);

/// The items of "a,b" or "a, b".
std::vector<std::string_view> split_list(std::string_view text);

}  // namespace unspool
