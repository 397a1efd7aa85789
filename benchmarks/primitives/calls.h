#pragma once

#include <vector>

#include "benchmark.h"
#include "unspool/gpu/call.h"
#include "unspool/gpu/runtime/check.h"
#include "unspool/gpu/runtime/memory.h"

namespace unspool::benchmark {

template <class T>
gpu::Buffer upload(const std::vector<T>& values) {
  gpu::Buffer buffer = gpu::Buffer::on_device(values.size() * sizeof(T));
  gpu::check(cudaMemcpy(buffer.data(), values.data(), buffer.size(), cudaMemcpyDefault), "take a copy");
  return buffer;
}

/// Times calls(on), with scratch that is allocated beforehand.
template <class Calls>
Row time_ours(const std::string& work, Calls calls) {
  Row row{.work = work, .ours_scratch = gpu::scratch_bytes(calls)};
  const gpu::Buffer scratch = gpu::Buffer::on_device(row.ours_scratch);
  row.ours_us = time_us([&](cudaStream_t stream) { calls({stream, scratch.data(), scratch.size()}); });
  return row;
}

}  // namespace unspool::benchmark
