#pragma once

#include <cstddef>
#include <string>

namespace unspool::gpu {

/// The shared memory that a block can have on every card, and without asking.
inline constexpr int kPlainSharedBytes = 48 << 10;

/// All that the choice of a kernel may depend on. Capabilities are written as 86 for 8.6.
struct DeviceLimits {
  /// The capability that the code loaded by the driver was written for. It can be lower than the card's.
  int code_capability = 0;
  int multiprocessors = 0;
  /// The most shared memory that one block can have.
  int shared_bytes = kPlainSharedBytes;
  bool tensor_cores = false;
  bool memory_pools = false;
  /// Whether this is a Hopper card, and the build has the code that only Hopper runs.
  bool wgmma = false;
};

struct Device {
  int index = 0;
  std::string name;
  int capability = 0;
  std::size_t memory_bytes = 0;
  DeviceLimits limits;
};

/// Makes a GPU current on this thread, proves that it runs this build's code, and describes it. Throws Error, with a
/// reason and a remedy for users, where there is no driver, no such GPU, or no code for it.
Device open_device(int index);

/// The CMake architectures that this build holds, such as "61-real;90".
std::string built_targets();

/// Of the current GPU, as open_device() gives them. This launches nothing, so a graph may be recording.
DeviceLimits current_limits();

void make_current(const Device& device);

/// The device must be current.
std::size_t free_memory(const Device& device);

}  // namespace unspool::gpu
