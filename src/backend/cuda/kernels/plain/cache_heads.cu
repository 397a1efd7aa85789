// The write to the KV cache, where it is not part of a product's epilogue.

#include "backend/cuda/kernels/cache_values.cuh"
#include "backend/cuda/kernels/plain/value.cuh"
#include "unspool/gpu/runtime/launch.h"
#include "unspool/gpu/warp/collectives.cuh"

namespace unspool::cuda {
namespace {

constexpr int kThreads = divide_up(kMaxWideKeySize, 4 * gpu::kWarpSize) * gpu::kWarpSize;

/// Copies a token's keys and values to its page. For a latent it joins the key's two parts, and each query's.
///
/// Block (x, y) takes head y of row x, where a latent's queries follow its one key. A thread takes four values, and
/// threads do not synchronise. Latency is the limit for a few rows, and memory bandwidth for many.
template <class T, class A>
__global__ void __launch_bounds__(kThreads) cache_heads_kernel(CacheHeadsParams p) {
  ptx::release_successor();
  const KvCacheLayer& cache = p.cache;
  const auto row = static_cast<int>(blockIdx.x);
  const auto head = static_cast<int>(blockIdx.y);
  const int column = 4 * gpu::thread_index();
  const RowInput input = p.inputs[row];
  ptx::await_predecessor();
  if (column >= cache.head_size || input.page < 0) return;

  const auto head_in = [&](const void* matrix, int heads, int size, int index) {
    return row_of(row_of(static_cast<const A*>(matrix), row, padded(heads * size)), index, size);
  };
  const auto store = [&](int part, float4 values) {
    store_in_cache<T>(cache, input.page, input.position, cache.run_start(head, part) + column, values);
  };
  const auto joined = [&](const void* latents, const void* rotated, int heads, int index) {
    const int size = cache.latent_size;
    return load4(column < size ? head_in(latents, heads, size, index) + column
                               : head_in(rotated, heads, cache.head_size - size, index) + (column - size));
  };
  if (cache.latent_size == 0) {
    store(0, load4(head_in(p.first, cache.kv_heads, cache.head_size, head) + column));
    store(1, load4(head_in(p.second, cache.kv_heads, cache.head_size, head) + column));
  } else if (head == 0) {
    store(0, joined(p.first, p.second, 1, 0));
  } else {
    A* queries = row_of(static_cast<A*>(p.joined_queries), row, padded(p.heads * cache.head_size));
    store4(row_of(queries, head - 1, cache.head_size) + column,
           joined(p.queries, p.rotated_queries, p.heads, head - 1));
  }
}

}  // namespace

void cache_heads(const gpu::Queue& queue, Precision precision, const CacheHeadsParams& params) {
  const int threads = divide_up(params.cache.head_size, 4 * gpu::kWarpSize) * gpu::kWarpSize;
  const gpu::LaunchShape shape{dim3(params.rows, params.cache.kv_heads + params.heads), threads};
  with_types(precision, [&](auto stored, auto activation) {
    gpu::launch("cache_heads", cache_heads_kernel<decltype(stored), decltype(activation)>, shape, queue, params);
  });
}

}  // namespace unspool::cuda
