#pragma once

#include "unspool/gpu/runtime/stream.h"

namespace unspool::cuda {

/// Orders the work of two streams, without making the host wait.
class StreamOrder {
 public:
  StreamOrder();

  /// What `later` gets from now on starts after all that `earlier` has now.
  void impose(const gpu::Stream& earlier, const gpu::Stream& later) const;

 private:
  gpu::Owned<cudaEvent_t> event_;
};

}  // namespace unspool::cuda
