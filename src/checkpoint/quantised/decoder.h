#pragma once

#include "checkpoint/quantised/stored_matrix.h"

namespace unspool {

/// In the narrowest format that holds the matrix exactly, or else widened. Scattered groups give it a code_order().
Weight decode_matrix(StoredMatrix matrix);

}  // namespace unspool
