#include "gpu/runtime/stream_order.h"

#include <cuda_runtime_api.h>

#include "unspool/gpu/runtime/check.h"

namespace unspool::gpu {

StreamOrder::StreamOrder() : event_(nullptr, cudaEventDestroy) {
  cudaEvent_t event = nullptr;
  check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "make an event");
  event_.reset(event);
}

void StreamOrder::impose(const Stream& earlier, const Stream& later) const {
  check(cudaEventRecord(event_.get(), earlier.get()), "record an event");
  check(cudaStreamWaitEvent(later.get(), event_.get(), 0), "wait for an event");
}

}  // namespace unspool::gpu
