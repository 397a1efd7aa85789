#include "unspool/gpu/runtime/device.h"

#include <algorithm>
#include <cstdlib>
#include <map>
#include <mutex>

#include "gpu/runtime/cards.h"
#include "gpu/runtime/probe.h"
#include "unspool/gpu/runtime/check.h"

namespace unspool::gpu {
namespace {

std::string dotted(int capability) { return std::to_string(capability / 10) + "." + std::to_string(capability % 10); }
std::string cuda_release(int version) {
  return std::to_string(version / 1000) + "." + std::to_string(version % 1000 / 10);
}

int count_devices() {
  int driver = 0;
  if (cudaDriverGetVersion(&driver) != cudaSuccess || driver == 0) throw Error("no NVIDIA driver is installed");
  int count = 0;
  const cudaError_t status = cudaGetDeviceCount(&count);
  if (status == cudaErrorNoDevice) throw Error("no NVIDIA GPU is visible");
  if (status == cudaErrorInsufficientDriver) {
    throw Error("the NVIDIA driver is for CUDA " + cuda_release(driver) + ", and this build needs one for CUDA " +
                std::to_string(CUDART_VERSION / 1000) + ": update the driver, or build with an older toolkit");
  }
  check(status, "be found");
  return count;
}

std::string no_code_message(const Device& device) {
  const std::string problem = "this build has no code for the " + device.name + " (capability " +
                              dotted(device.capability) + "); its targets are " + built_targets() + ". ";
  if (device.capability < 50) return problem + "unspool needs a card of capability 5.0 or later";
  // Only CUDA 12.9 knows all cards from 5.0 to Blackwell.
  const bool dropped = CUDART_VERSION >= 13000 && device.capability < 75;
  const bool unknown = CUDART_VERSION < 12090 && device.capability > 90;
  const std::string target = std::to_string(device.capability);
  if (dropped || unknown) {
    return problem + "CUDA " + cuda_release(CUDART_VERSION) +
           " cannot target it, so build with 12.9: scripts/toolkits 12.9 --targets " + target;
  }
  return problem + "Build for it: cmake --preset release -DCMAKE_CUDA_ARCHITECTURES=" + target +
         " && cmake --build --preset release";
}

Device describe_current(int index) {
  cudaDeviceProp properties{};
  check(cudaGetDeviceProperties(&properties, index), "be queried");
  int memory_pools = 0;
  check(cudaDeviceGetAttribute(&memory_pools, cudaDevAttrMemoryPoolsSupported, index), "be queried");
  Device device{index, properties.name, properties.major * 10 + properties.minor, properties.totalGlobalMem, {}};
  const std::optional<int> code_capability = loaded_code();
  if (!code_capability) throw Error(no_code_message(device));
  device.limits = {*code_capability, properties.multiProcessorCount,
                   std::max(kPlainSharedBytes, static_cast<int>(properties.sharedMemPerBlockOptin)),
                   has_tensor_cores(device.capability, device.name), memory_pools != 0};
#ifdef UNSPOOL_WGMMA
  device.limits.wgmma = device.capability == 90 && *code_capability == 90;
#endif
  return device;
}

void impose_test_limits(Device& device) {
  const char* card = std::getenv("UNSPOOL_CARD_LIMITS");
  if (card != nullptr && *card != '\0') impose_card(device, card);
}

}  // namespace

std::string built_targets() {
  std::string targets = UNSPOOL_CUDA_TARGETS;
  std::ranges::replace(targets, ',', ';');
  return targets;
}

Device open_device(int index) {
  const int count = count_devices();
  if (index < 0 || index >= count) {
    throw Error("there is no GPU " + std::to_string(index) + " among the " + std::to_string(count) + " visible");
  }
  check(cudaSetDevice(index), "be opened");
  Device device = describe_current(index);
  run_probe();
  impose_test_limits(device);
  return device;
}

DeviceLimits current_limits() {
  static std::mutex mutex;
  static std::map<int, Device> known;
  int index = 0;
  const std::scoped_lock lock(mutex);
  if (known.empty()) count_devices();
  check(cudaGetDevice(&index), "be queried");
  if (!known.contains(index)) known.emplace(index, describe_current(index));
  Device device = known.at(index);
  impose_test_limits(device);
  return device.limits;
}

void make_current(const Device& device) { check(cudaSetDevice(device.index), "be opened"); }

std::size_t free_memory(const Device& device) {
  std::size_t free = 0;
  std::size_t total = 0;
  check(cudaMemGetInfo(&free, &total), "report its memory");
  // Under imposed limits, what is in use counts against the smaller card.
  const std::size_t withheld = total - std::min(total, device.memory_bytes);
  return free - std::min(free, withheld);
}

}  // namespace unspool::gpu
