#pragma once

#include <optional>

namespace unspool::gpu {

/// Runs a kernel on the current GPU, and gives the capability that the code which ran was written for: nothing where
/// this build has no code for the card. Throws Error for any other failure.
std::optional<int> run_probe();

}  // namespace unspool::gpu
