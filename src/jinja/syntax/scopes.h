#pragma once

#include "jinja/syntax/tree.h"

namespace unspool::jinja {

/// Gives each scope its slots and each name its variable. `line` follows the progress.
///
/// Jinja decides this before it runs. A name that a scope assigns anywhere is that scope's own. It starts with the
/// value of the outer variable, so an assignment in a loop or macro is seen neither outside nor by the next iteration.
void resolve_names(Program& program, int& line);

/// Refuses a filter or test that does not exist.
void check_known(const Expression& expression);

}  // namespace unspool::jinja
