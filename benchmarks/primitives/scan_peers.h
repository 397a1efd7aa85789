#pragma once

#include <cuda_runtime.h>

#include <cstddef>
#include <cstdint>

namespace unspool::benchmark {

enum class ScanCase : std::uint8_t {
  kExclusiveSum,
  kFloatSum,
  kWideSum,
  kReduce,
  kSegmentedScan,
  kSegmentedReduce,
  kSelect,
  kEncode,
  kSumByKey,
};

/// In device memory. `keys` and `offsets` describe the same segments.
struct ScanArrays {
  int count = 0;
  int segments = 0;
  const std::uint32_t* items = nullptr;
  const float* floats = nullptr;
  const std::uint32_t* keys = nullptr;
  const std::int64_t* offsets = nullptr;
  const std::uint8_t* flags = nullptr;
  void* out = nullptr;
  std::uint32_t* out_keys = nullptr;
  std::int64_t* out_count = nullptr;
};

/// Only sets `bytes` where `scratch` is null.
cudaError_t run_cub_scan(ScanCase work, const ScanArrays& a, void* scratch, std::size_t& bytes, cudaStream_t stream);

}  // namespace unspool::benchmark
