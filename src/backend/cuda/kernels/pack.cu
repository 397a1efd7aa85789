// Converts weights to the packed layout, once, as a model loads.

#include "backend/cuda/kernels/pack_source.cuh"
#include "backend/cuda/kernels/packed_matrix.cuh"
#include "unspool/gpu/runtime/launch.h"

namespace unspool::cuda {
namespace {

constexpr int kThreads = 256;

/// Converts row-major weights to the format T in PackedMatrix's swizzled tiles, with zeros in the padding. It sets
/// `overflowed` where a finite value does not fit in T.
///
/// A thread makes one chunk of eight values of a row, and threads do not synchronise. The copy from the host that feeds
/// the kernel is slower than the kernel itself.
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
  for (int i = 0; i < 8; i += 2) {
    store_checked(to + i, source_value(p, row, chunk * 8 + i), source_value(p, row, chunk * 8 + i + 1), p.overflowed);
  }
}

}  // namespace

void pack(const gpu::Queue& queue, Precision precision, const PackParams& params) {
  if (params.matrix.is_quantised()) return pack_codes(queue, precision, params);
  const std::int64_t chunks = std::int64_t{params.rows} * (params.matrix.columns / 8);
  const auto blocks = static_cast<unsigned>((chunks + kThreads - 1) / kThreads);
  with_type(precision.stored, [&](auto type) {
    gpu::launch("pack", pack_kernel<decltype(type)>, {dim3(blocks), kThreads}, queue, params);
  });
}

}  // namespace unspool::cuda
