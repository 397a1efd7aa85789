#pragma once

// What every primitive has in common: where it runs, and where its scratch comes from.

#include <cuda_runtime.h>

#include <cstddef>

#include "unspool/error.h"

namespace unspool::gpu {

/// The last argument of every primitive. A call puts its work on the stream of the current GPU and returns. It never
/// waits for the GPU, and can be captured in a graph. A wrong argument is an InputError, before anything is launched.
class On {
 public:
  /// The call allocates its own scratch, in stream order.
  On(cudaStream_t stream = nullptr) : stream_(stream) {}

  /// The call uses this device memory, whatever it holds, until the stream has passed the call. It starts at a multiple
  /// of 256, and has at least scratch_bytes().
  On(cudaStream_t stream, void* scratch, std::size_t bytes)
      : stream_(stream), scratch_(scratch), bytes_(bytes), allocates_(false) {}

 private:
  friend class Call;
  template <class Function>
  friend std::size_t scratch_bytes(Function calls);

  cudaStream_t stream_;
  void* scratch_ = nullptr;
  std::size_t bytes_ = 0;
  bool allocates_ = true;
  std::size_t* most_bytes_ = nullptr;
};

/// The scratch that is enough for each primitive that calls(on) calls. Nothing is launched, and pointers may be null.
///
///     const std::size_t bytes = scratch_bytes([&](On on) { sort_keys(keys, sorted, count, {}, on); });
template <class Function>
std::size_t scratch_bytes(Function calls) {
  std::size_t bytes = 0;
  On on;
  on.most_bytes_ = &bytes;
  calls(on);
  return bytes;
}

}  // namespace unspool::gpu
