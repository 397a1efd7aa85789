#pragma once

#include "jinja/syntax/tree.h"

namespace unspool::jinja {

/// Builds the program's body from its tokens. `line` follows the progress.
void parse(Program& program, int& line);

}  // namespace unspool::jinja
