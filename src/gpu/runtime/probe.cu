#include "gpu/runtime/probe.h"
#include "unspool/gpu/ptx/ptx.cuh"
#include "unspool/gpu/runtime/launch.h"
#include "unspool/gpu/runtime/memory.h"

namespace unspool::gpu {
namespace {

/// Writes the capability that the running code was compiled for, which proves that the GPU runs this build's kernels.
/// It is launched as one warp, whose threads all store the same value, and waits only for the stream's previous kernel.
/// Its time is the latency of a launch.
__global__ void probe(int* capability) {
  ptx::await_predecessor();
  *capability = ptx::code_capability();
}

}  // namespace

std::optional<int> loaded_code() {
  cudaFuncAttributes attributes{};
  const cudaError_t status = cudaFuncGetAttributes(&attributes, reinterpret_cast<const void*>(probe));
  if (status == cudaErrorNoKernelImageForDevice || status == cudaErrorInvalidDeviceFunction) {
    cudaGetLastError();
    return std::nullopt;
  }
  check(status, "load this build's code");
  return attributes.ptxVersion;
}

void run_probe() {
  const Buffer result = Buffer::on_host(sizeof(int));
  *result.as<int>() = 0;
  const Stream stream;
  launch("probe", probe, {dim3(1), 32}, {stream.get(), {}}, result.as<int>());
  stream.wait();
  if (*result.as<int>() != loaded_code()) throw Error("the GPU reported success for a kernel that did not run");
}

}  // namespace unspool::gpu
