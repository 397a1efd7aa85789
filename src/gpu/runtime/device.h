#pragma once

#include <cstddef>
#include <string>

namespace unspool::gpu {

/// All that the choice of a kernel may depend on. Capabilities are written as 86 for 8.6.
struct DeviceLimits {
  /// The capability that the code loaded by the driver was written for. It can be lower than the card's.
  int code_capability = 0;
  int multiprocessors = 0;
  /// The most shared memory that one block can have.
  int shared_bytes = 0;
};

struct Device {
  int index = 0;
  std::string name;
  int capability = 0;
  DeviceLimits limits;
};

/// Makes a GPU current on this thread and describes it. Throws Error, with a reason for users, where there is no
/// driver, no such GPU, or no code for it in this build.
Device open_device(int index);

void make_current(const Device& device);

/// On the current GPU.
std::size_t free_memory();

}  // namespace unspool::gpu
