#pragma once

#include "checkpoint/config.h"

namespace unspool {

/// Refuses a config whose auto_map names code of the checkpoint's own that may compute something else than the family.
void check_own_code(const Config& config);

}  // namespace unspool
