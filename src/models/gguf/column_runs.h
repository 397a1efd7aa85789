#pragma once

#include <cstdint>
#include <vector>

#include "base/weight.h"

namespace unspool::gguf {

/// Cuts each row into as many equal runs as `order` has entries. Run i of the result is run order[i]. A quantised
/// weight keeps its format if runs hold whole groups and can have blocks of their own. Any other is read at once, as
/// floats.
Weight gather_column_runs(const Weight& weight, std::vector<std::int64_t> order);

}  // namespace unspool::gguf
