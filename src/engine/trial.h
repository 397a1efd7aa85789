#pragma once

#include <vector>

#include "backend/backend.h"
#include "program/program.h"
#include "unspool/self_test.h"

namespace unspool {

/// A tiny model over seeded weights. Each format has its own family, so that together they use every operation.
Program trial_program(DType type);
BackendOptions trial_options(DType type);

/// Runs each family of kernels on a back end that was made from the two above, and adds the results to `checks`.
void run_trial(Backend& backend, const Program& program, std::vector<SelfCheck>& checks);

}  // namespace unspool
