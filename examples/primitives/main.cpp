// Sorts, scans and multiplies on the GPU from plain C++.

#include <cstdio>
#include <memory>
#include <vector>

#include "unspool/gpu/gemm.h"
#include "unspool/gpu/scan.h"
#include "unspool/gpu/sort.h"

namespace gpu = unspool::gpu;

namespace {

using DeviceFloats = std::unique_ptr<float, cudaError_t (*)(void*)>;

void check(cudaError_t status) {
  if (status != cudaSuccess) throw unspool::Error(cudaGetErrorString(status));
}

DeviceFloats upload(const std::vector<float>& values) {
  void* memory = nullptr;
  check(cudaMalloc(&memory, values.size() * sizeof(float)));
  DeviceFloats owner(static_cast<float*>(memory), cudaFree);
  check(cudaMemcpyAsync(memory, values.data(), values.size() * sizeof(float), cudaMemcpyDefault, nullptr));
  return owner;
}

void print(const char* label, const DeviceFloats& from) {
  float values[4];
  check(cudaMemcpyAsync(values, from.get(), sizeof values, cudaMemcpyDefault, nullptr));
  check(cudaStreamSynchronize(nullptr));
  std::printf("%s: %g %g %g %g\n", label, values[0], values[1], values[2], values[3]);
}

}  // namespace

int main() try {
  const DeviceFloats input = upload({3, 1, 4, 2});
  const DeviceFloats output = upload({0, 0, 0, 0});

  gpu::sort_keys(input.get(), output.get(), 4);
  print("sorted", output);

  gpu::inclusive_scan(input.get(), output.get(), 4);
  print("running sums", output);

  gpu::gemm<float, float>({2, 2, 2, {input.get(), 2}, {input.get(), 2}, {output.get(), 2}});
  print("squared", output);
} catch (const unspool::Error& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
