#include "gpu/runtime/check.h"
#include "gpu/runtime/device.h"

namespace unspool::gpu {
namespace {

__global__ void probe() {}

std::string dotted(int major, int minor) { return std::to_string(major) + "." + std::to_string(minor); }
std::string cuda_release(int version) { return dotted(version / 1000, version % 1000 / 10); }

int count_devices() {
  int driver = 0;
  if (cudaDriverGetVersion(&driver) != cudaSuccess || driver == 0) throw Error("no NVIDIA driver is installed");
  int count = 0;
  const cudaError_t status = cudaGetDeviceCount(&count);
  if (status == cudaErrorNoDevice) throw Error("no NVIDIA GPU is visible");
  if (status == cudaErrorInsufficientDriver) {
    throw Error("the NVIDIA driver is for CUDA " + cuda_release(driver) + ", and this build needs one for CUDA " +
                cuda_release(CUDART_VERSION));
  }
  check(status, "be found");
  return count;
}

}  // namespace

Device open_device(int index) {
  const int count = count_devices();
  if (index < 0 || index >= count) {
    throw Error("there is no GPU " + std::to_string(index) + " among the " + std::to_string(count) + " visible");
  }
  cudaDeviceProp properties{};
  check(cudaGetDeviceProperties(&properties, index), "be queried");
  Device device{index, properties.name, properties.major * 10 + properties.minor, {}};
  make_current(device);

  cudaFuncAttributes code{};
  const cudaError_t status = cudaFuncGetAttributes(&code, reinterpret_cast<const void*>(probe));
  if (status == cudaErrorNoKernelImageForDevice || status == cudaErrorInvalidDeviceFunction) {
    cudaGetLastError();
    throw Error("this build has no code for the " + device.name + " (capability " +
                dotted(properties.major, properties.minor) + ")");
  }
  check(status, "load this build's code");
  device.limits = {code.ptxVersion, properties.multiProcessorCount,
                   static_cast<int>(properties.sharedMemPerBlockOptin)};
  return device;
}

void make_current(const Device& device) { check(cudaSetDevice(device.index), "be opened"); }

std::size_t free_memory() {
  std::size_t free = 0;
  std::size_t total = 0;
  check(cudaMemGetInfo(&free, &total), "report its memory");
  return free;
}

}  // namespace unspool::gpu
