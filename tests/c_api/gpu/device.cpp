#include "device.h"

#include <cuda_runtime.h>

#include <cstdio>
#include <cstdlib>

namespace {

void check(cudaError_t status) {
  if (status == cudaSuccess) return;
  std::fprintf(stderr, "CUDA failed: %s\n", cudaGetErrorString(status));
  std::exit(1);
}

cudaStream_t stream() {
  static cudaStream_t only = nullptr;
  if (only == nullptr) check(cudaStreamCreateWithFlags(&only, cudaStreamNonBlocking));
  return only;
}

}  // namespace

void* device_stream() { return stream(); }

void* device_allocate(size_t bytes) {
  void* memory = nullptr;
  check(cudaMalloc(&memory, bytes));
  return memory;
}

void device_free(void* memory) { check(cudaFree(memory)); }

void device_start_copy(void* to, const void* from, size_t bytes) {
  check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream()));
}

void device_copy(void* to, const void* from, size_t bytes) {
  device_start_copy(to, from, bytes);
  check(cudaStreamSynchronize(stream()));
}

void device_record() { check(cudaStreamBeginCapture(stream(), cudaStreamCaptureModeRelaxed)); }

void device_replay() {
  cudaGraph_t graph = nullptr;
  cudaGraphExec_t executable = nullptr;
  check(cudaStreamEndCapture(stream(), &graph));
  check(cudaGraphInstantiateWithFlags(&executable, graph, 0));
  check(cudaGraphLaunch(executable, stream()));
  check(cudaStreamSynchronize(stream()));
  check(cudaGraphExecDestroy(executable));
  check(cudaGraphDestroy(graph));
}
