// Converts weights to the packed layout at load. A thread makes one chunk of eight values; the copy from the host that
// feeds it is far slower.

#include "backend/cuda/kernels/pack.h"
#include "backend/cuda/kernels/packed_matrix.cuh"
#include "backend/cuda/kernels/vector.cuh"
#include "backend/noise.h"
#include "unspool/gpu/runtime/launch.h"

namespace unspool::cuda {
namespace {

constexpr int kThreads = 256;

__device__ float source_value(const PackParams& p, int row, int column) {
  if (row >= p.source_rows || column >= p.source_columns) return 0;
  const std::int64_t index = std::int64_t{row} * p.source_columns + column;
  const auto* halves = static_cast<const std::uint16_t*>(p.values);
  switch (p.source) {
    case PackParams::Source::kF32: return static_cast<const float*>(p.values)[index];
    case PackParams::Source::kF16: return ptx::unpack<gpu::F16>(halves[index]).x;
    case PackParams::Source::kBF16: return ptx::unpack<gpu::BF16>(halves[index]).x;
    default: return p.centre + p.spread * (static_cast<float>(random_bits(p.seed, index) >> 40) * 0x1p-23F - 1);
  }
}

template <class T>
__device__ void pack_pair(const PackParams& p, int row, int column, T* to) {
  const float low = source_value(p, row, column);
  const float high = source_value(p, row, column + 1);
  store2(to, low, high);
  if constexpr (sizeof(T) == 2) {
    const float2 rounded = ptx::unpack<T>(ptx::pack<T>(low, high));
    if ((isinf(rounded.x) && !isinf(low)) || (isinf(rounded.y) && !isinf(high))) *p.overflowed = 1;
  }
}

template <class T>
__global__ void __launch_bounds__(kThreads) pack_kernel(PackParams p) {
  ptx::await_predecessor();
  const int chunks = p.matrix.columns / 8;
  const std::int64_t index = std::int64_t{blockIdx.x} * kThreads + gpu::thread_index();
  const auto row = static_cast<int>(index / chunks);
  const auto chunk = static_cast<int>(index % chunks);
  if (row >= p.rows) return;
  T* to = packed_chunk<T>(p.matrix, p.first_row + row, chunk);
#pragma unroll 1
  for (int i = 0; i < 8; i += 2) pack_pair(p, row, chunk * 8 + i, to + i);
}

}  // namespace

void pack(const gpu::Queue& queue, Format format, const PackParams& params) {
  const std::int64_t chunks = std::int64_t{params.rows} * (params.matrix.columns / 8);
  const auto blocks = static_cast<unsigned>((chunks + kThreads - 1) / kThreads);
  with_type(format, [&](auto type) {
    gpu::launch("pack", pack_kernel<decltype(type)>, {dim3(blocks), kThreads}, queue, params);
  });
}

}  // namespace unspool::cuda
