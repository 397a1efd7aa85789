#pragma once

// Runs a kernel's threads as fibers. Blocks run one at a time, in a random order. A thread runs until it must wait at a
// barrier or a warp operation, and then a random one goes on, so warps drift as far apart as the kernel lets them.

#include <cstddef>
#include <cstdint>
#include <functional>

namespace harness {

struct Extent {
  constexpr Extent(unsigned width = 1, unsigned height = 1) : x(width), y(height) {}

  unsigned x;
  unsigned y;
};

struct Position {
  Extent thread;
  Extent block;
  Extent blocks;
  Extent threads;
};

/// Of the running thread.
extern Position position;

struct Grid {
  Extent blocks;
  int threads = 0;
  std::size_t shared_bytes = 0;
  bool overlaps = false;
};

/// Ends the process, with a message, on a deadlock or a broken rule of the device.
void run_grid(const Grid& grid, const std::function<void()>& thread);
void seed_schedule(std::uint64_t seed);

// The rest is for a running thread.

/// Exactly as large as the launch asked, and all NaN at first.
char* shared_memory();

/// Returns whether any thread voted true.
bool block_barrier(bool vote);

/// Waits for all 32 lanes. The last to arrive calls `operation` with every lane's `operands`, in lane order.
using WarpOperation = void (*)(void* const* operands);
void warp_operation(WarpOperation operation, void* operands);

/// Lets other threads run, and comes back when `ready` holds.
void wait_until(std::function<bool()> ready);

/// A copy spoils its target at once and fills it only when awaited, the worst that the device may do.
void copy_async(void* to, const void* from, bool real);
void commit_copies();
void await_copies(int pending);

/// Every block of a launch that overlaps must call this, or the overlap of kernels would lose the order between its
/// neighbours.
void note_predecessor_awaited();

}  // namespace harness
