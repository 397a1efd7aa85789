#pragma once

#include <cuda_runtime.h>

#include <cstddef>
#include <functional>
#include <memory>

#include "unspool/gpu/runtime/device.h"

namespace unspool::gpu {

/// Where and how kernels are launched.
struct Queue {
  cudaStream_t stream = nullptr;
  DeviceLimits limits;
  /// Whether a kernel may start while its predecessor runs. Needs code for capability 9.0; see
  /// ptx::await_predecessor().
  bool overlap = false;
  /// Kernels that overlap give up most of the L1 cache, so that they can share a multiprocessor. With this they keep
  /// it, and only the launch may be hidden.
  bool keeps_cache = false;
};

template <class Handle>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, cudaError_t (*)(Handle)>;

/// Waits for its work when it is destroyed.
class Stream {
 public:
  Stream();

  cudaStream_t get() const { return stream_.get(); }
  void copy(void* to, const void* from, std::size_t bytes) const;
  void clear(void* to, std::size_t bytes) const;
  void wait() const;

 private:
  Owned<cudaStream_t> stream_;
};

class Event {
 public:
  Event();

  void record(const Stream& stream) const;
  /// Returns at once if the event was never recorded.
  void wait() const;

 private:
  Owned<cudaEvent_t> event_;
};

class Graph {
 public:
  /// Records, without running it, the work that `enqueue` puts on the stream.
  Graph(const Stream& stream, const std::function<void()>& enqueue);

  void launch(const Stream& stream) const;

 private:
  Owned<cudaGraphExec_t> graph_;
};

}  // namespace unspool::gpu
