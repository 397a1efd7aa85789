#pragma once

#include <optional>

namespace unspool::gpu {

/// The capability that the code which the driver loads for the current GPU was written for: nothing where this build
/// has none for the card. Throws Error for any other failure.
std::optional<int> loaded_code();

/// Runs a kernel on the current GPU, and throws Error unless that code's answer comes back.
void run_probe();

}  // namespace unspool::gpu
