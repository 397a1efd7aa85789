#pragma once

#include "program/program.h"

namespace unspool {

/// Throws Error where operations that are each in order do not fit together: a table that is too short, or a source
/// that the decoder's KV cache cannot hold.
void check_whole_program(const Program& program);

}  // namespace unspool
