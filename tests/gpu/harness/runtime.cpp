#include <cuda_runtime_api.h>

#include <sys/mman.h>

#include <climits>
#include <cstdlib>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "gpu/harness/card.h"
#include "gpu/harness/dry_run.h"
#include "unspool/gpu/ptx/guard.h"

struct HarnessGraph {
  std::vector<std::function<void()>> work;
};

struct HarnessStream {
  std::unique_ptr<HarnessGraph> recording;
};

struct HarnessEvent {};

namespace {

/// Set during a DryRun.
std::optional<int> dry_launches;
std::map<void*, std::size_t> dry_mappings;

cudaError_t enqueue(cudaStream_t stream, std::function<void()> work) {
  if (dry_launches > 1) return cudaSuccess;
  if (stream != nullptr && stream->recording) {
    stream->recording->work.push_back(std::move(work));
  } else {
    work();
  }
  return cudaSuccess;
}

template <class T>
cudaError_t answer(T* to, T value) {
  *to = value;
  return cudaSuccess;
}

template <class T>
cudaError_t destroy(T* object) {
  delete object;
  return cudaSuccess;
}

}  // namespace

harness::Card harness::card;

harness::DryRun::DryRun() {
  dry_launches = 0;
  unspool::gpu::ptx::places_guards = false;
}

harness::DryRun::~DryRun() {
  dry_launches.reset();
  unspool::gpu::ptx::places_guards = true;
}

int harness::DryRun::launches() { return dry_launches.value_or(0); }

cudaError_t harness::launch(const cudaLaunchConfig_t& config, std::function<void()> thread) {
  const Grid grid{config.gridDim, static_cast<int>(config.blockDim.x), config.dynamicSmemBytes, config.numAttrs > 0};
  const bool valid = grid.blocks.x > 0 && grid.blocks.x <= INT_MAX && grid.blocks.y > 0 && grid.blocks.y <= 65535 &&
                     grid.threads > 0 && grid.threads <= 1024 && grid.threads % 32 == 0 &&
                     grid.shared_bytes <= static_cast<std::size_t>(card.shared_bytes);
  if (!valid) return cudaErrorInvalidValue;
  if (dry_launches) ++*dry_launches;
  return enqueue(config.stream, [grid, thread = std::move(thread)] { run_grid(grid, thread); });
}

cudaError_t cudaGetLastError() { return cudaSuccess; }
cudaError_t cudaPeekAtLastError() { return cudaSuccess; }
const char* cudaGetErrorString(cudaError_t /*status*/) { return "refused by the harness"; }
cudaError_t cudaDriverGetVersion(int* version) { return answer(version, CUDART_VERSION); }
cudaError_t cudaGetDeviceCount(int* count) { return answer(count, 1); }
cudaError_t cudaGetDevice(int* device) { return answer(device, 0); }
cudaError_t cudaSetDevice(int /*device*/) { return cudaSuccess; }

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int /*device*/) {
  const harness::Card& card = harness::card;
  return answer(properties, {card.name, card.capability / 10, card.capability % 10, card.multiprocessors,
                             static_cast<std::size_t>(card.shared_bytes), card.free_bytes});
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr /*attribute*/, int /*device*/) {
  return answer(value, 1);
}

cudaError_t cudaMemGetInfo(std::size_t* free, std::size_t* total) {
  *total = harness::card.free_bytes;
  return answer(free, *total);
}

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, const void* /*kernel*/) {
  if (harness::card.code_capability == 0) return cudaErrorNoKernelImageForDevice;
  return answer(attributes, {harness::card.code_capability.value_or(harness::card.capability)});
}

cudaError_t cudaFuncSetAttribute(const void* /*kernel*/, cudaFuncAttribute /*attribute*/, int /*value*/) {
  return cudaSuccess;
}

cudaError_t cudaMalloc(void** memory, std::size_t bytes) {
  if (dry_launches && bytes > 0) {
    *memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (*memory == MAP_FAILED) return cudaErrorMemoryAllocation;
    dry_mappings[*memory] = bytes;
    return cudaSuccess;
  }
  if (posix_memalign(memory, 256, bytes) != 0) return cudaErrorMemoryAllocation;
  // NaN in every format, so that a value that nothing wrote shows in the result.
  std::memset(*memory, 0xff, bytes);
  return cudaSuccess;
}

cudaError_t cudaFree(void* memory) {
  if (const auto mapping = dry_mappings.extract(memory)) {
    munmap(memory, mapping.mapped());
  } else {
    std::free(memory);
  }
  return cudaSuccess;
}

cudaError_t cudaMallocAsync(void** memory, std::size_t bytes, cudaStream_t /*stream*/) {
  return cudaMalloc(memory, bytes);
}

cudaError_t cudaFreeAsync(void* memory, cudaStream_t stream) {
  const std::shared_ptr<void> until_the_work_is_dropped(memory, std::free);
  return enqueue(stream, [until_the_work_is_dropped] {});
}

cudaError_t cudaMallocHost(void** memory, std::size_t bytes) { return cudaMalloc(memory, bytes); }
cudaError_t cudaFreeHost(void* memory) { return cudaFree(memory); }
cudaError_t cudaHostRegister(void* /*memory*/, std::size_t /*bytes*/, unsigned /*flags*/) { return cudaSuccess; }
cudaError_t cudaHostUnregister(void* /*memory*/) { return cudaSuccess; }
cudaError_t cudaHostGetDevicePointer(void** on_device, void* memory, unsigned /*flags*/) {
  return answer(on_device, memory);
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, std::size_t bytes, cudaMemcpyKind /*kind*/,
                            cudaStream_t stream) {
  // An empty array may have no address, which memcpy() forbids.
  if (bytes == 0) return cudaSuccess;
  return enqueue(stream, [=] { std::memcpy(to, from, bytes); });
}

cudaError_t cudaMemsetAsync(void* to, int byte, std::size_t bytes, cudaStream_t stream) {
  if (dry_launches) return cudaSuccess;
  return enqueue(stream, [=] { std::memset(to, byte, bytes); });
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned /*flags*/) {
  return answer(stream, new HarnessStream);
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) { return destroy(stream); }
cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  return stream != nullptr && stream->recording ? cudaErrorInvalidValue : cudaSuccess;
}
cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned /*flags*/) { return answer(event, new HarnessEvent); }
cudaError_t cudaEventDestroy(cudaEvent_t event) { return destroy(event); }
cudaError_t cudaEventRecord(cudaEvent_t /*event*/, cudaStream_t /*stream*/) { return cudaSuccess; }
cudaError_t cudaStreamWaitEvent(cudaStream_t /*stream*/, cudaEvent_t /*event*/, unsigned /*flags*/) {
  return cudaSuccess;
}
cudaError_t cudaEventSynchronize(cudaEvent_t /*event*/) { return cudaSuccess; }

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode /*mode*/) {
  stream->recording = std::make_unique<HarnessGraph>();
  return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  return answer(graph, stream->recording.release());
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* executable, cudaGraph_t graph,
                                          unsigned long long /*flags*/) {
  return answer(executable, new HarnessGraph(*graph));
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) { return destroy(graph); }
cudaError_t cudaGraphExecDestroy(cudaGraphExec_t executable) { return destroy(executable); }

cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t stream) {
  for (const auto& work : executable->work) enqueue(stream, work);
  return cudaSuccess;
}
