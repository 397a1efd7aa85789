#pragma once

#include "unspool/gpu/runtime/stream.h"

namespace unspool::gpu {

/// Orders the work of two streams, without making the host wait.
class StreamOrder {
 public:
  StreamOrder();

  /// What `later` gets from now on starts after all that `earlier` has now.
  void impose(const Stream& earlier, const Stream& later) const;

 private:
  Owned<cudaEvent_t> event_;
};

}  // namespace unspool::gpu
