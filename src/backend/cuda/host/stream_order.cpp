#include "backend/cuda/host/stream_order.h"

#include <cuda_runtime_api.h>

#include "unspool/gpu/runtime/check.h"

namespace unspool::cuda {

StreamOrder::StreamOrder() : event_(nullptr, cudaEventDestroy) {
  cudaEvent_t event = nullptr;
  gpu::check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "make an event");
  event_.reset(event);
}

void StreamOrder::impose(const gpu::Stream& earlier, const gpu::Stream& later) const {
  gpu::check(cudaEventRecord(event_.get(), earlier.get()), "record an event");
  gpu::check(cudaStreamWaitEvent(later.get(), event_.get(), 0), "wait for an event");
}

}  // namespace unspool::cuda
