#pragma once

#include "unspool/engine.h"

namespace unspool {

/// Throws InputError, naming the option, for a count that is out of its range.
void check_counts(const EngineOptions& options);

}  // namespace unspool
