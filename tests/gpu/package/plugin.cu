// A user's shared library, built with the compiler's default visibility.

#include <algorithm>
#include <functional>
#include <numeric>
#include <string>
#include <vector>

#include "unspool/gpu/scan.cuh"
#include "unspool/gpu/sort.cuh"

struct Xor {
  __device__ int operator()(int left, int right) const { return left ^ right; }
};

/// "right", "wrong", or the error's message.
extern "C" const char* sort_and_scan() try {
  namespace gpu = unspool::gpu;
  std::vector<int> values(23330);
  for (std::size_t i = 0; i < values.size(); ++i) values[i] = static_cast<int>(i * 7919 % 10007);
  const auto count = static_cast<std::int64_t>(values.size());
  const gpu::Stream stream;
  const gpu::Buffer input = gpu::Buffer::on_device(values.size() * sizeof(int));
  const gpu::Buffer output = gpu::Buffer::on_device(input.size());
  stream.copy(input.data(), values.data(), input.size());
  gpu::sort_keys(input.as<int>(), output.as<int>(), count, {}, stream.get());
  gpu::inclusive_scan(output.as<int>(), output.as<int>(), count, Xor{}, stream.get());
  std::vector<int> actual(values.size());
  stream.copy(actual.data(), output.data(), output.size());
  stream.wait();

  std::sort(values.begin(), values.end());
  std::partial_sum(values.begin(), values.end(), values.begin(), std::bit_xor<>());
  return actual == values ? "right" : "wrong";
} catch (const unspool::Error& error) {
  static std::string message;
  return (message = error.what()).c_str();
}
