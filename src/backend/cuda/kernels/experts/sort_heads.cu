// Gives each head of each token a row of its own for a grouped product, and joins the results again.

#include "backend/cuda/kernels/experts/kernels.h"
#include "backend/cuda/kernels/vector.cuh"
#include "unspool/gpu/runtime/launch.h"
#include "unspool/gpu/warp/collectives.cuh"

namespace unspool::cuda {
namespace {

constexpr int kThreads = 256;

struct Params {
  HeadLinearParams linear;
  /// How many values a thread copies: 16 bytes of them.
  int chunk_values;
  int tile_rows;
};

__device__ int own_chunk() { return static_cast<int>(blockIdx.y) * kThreads + gpu::thread_index(); }

/// Copies head h of token t to the padded row h * tokens + t, and lists the tiles.
///
/// Block (x, y) takes 4 KB of token x, and a thread 16 bytes. Threads do not synchronise. Memory bandwidth is the
/// limit.
__global__ void __launch_bounds__(kThreads) split_heads_kernel(Params params) {
  ptx::release_successor();
  const HeadLinearParams& p = params.linear;
  const auto token = static_cast<int>(blockIdx.x);
  const int real = p.inputs_each / params.chunk_values;
  const int chunks = p.weight.all.columns / params.chunk_values;
  const int head = own_chunk() / chunks;
  const int chunk = own_chunk() % chunks;
  ptx::await_predecessor();
  if (head >= p.weight.count()) return;
  const uint4* from =
      row_of(static_cast<const uint4*>(p.input), token, padded(p.weight.count() * p.inputs_each) / params.chunk_values);
  const int row = head * p.rows + token;
  row_of(static_cast<uint4*>(p.scratch.outer), row, chunks)[chunk] = chunk < real ? from[head * real + chunk] : uint4{};
  if (chunk == 0 && token % params.tile_rows == 0) {
    row_of(p.scratch.tiles, head, divide_up(p.rows, params.tile_rows))[token / params.tile_rows] = {
        head, row, min(params.tile_rows, p.rows - token)};
  }
}

/// The reverse for the outputs, with the same map of threads.
__global__ void __launch_bounds__(kThreads) join_heads_kernel(Params params) {
  ptx::release_successor();
  const HeadLinearParams& p = params.linear;
  const auto token = static_cast<int>(blockIdx.x);
  const int real = p.outputs_each / params.chunk_values;
  const int chunks = padded(p.weight.count() * p.outputs_each) / params.chunk_values;
  const int head = own_chunk() / real;
  ptx::await_predecessor();
  if (own_chunk() >= chunks) return;
  uint4 values{};
  if (head < p.weight.count()) {
    values = row_of(static_cast<const uint4*>(p.scratch.inner), head * p.rows + token,
                    p.weight.rows_each / params.chunk_values)[own_chunk() % real];
  }
  row_of(static_cast<uint4*>(p.output), token, chunks)[own_chunk()] = values;
}

}  // namespace

void split_heads(const gpu::Queue& queue, Format activations, const HeadLinearParams& params, int tile_rows) {
  const int chunk_values = 16 / bytes_of(activations);
  const dim3 blocks(params.rows, divide_up(params.weight.count() * params.weight.all.columns, chunk_values * kThreads));
  gpu::launch("split_heads", split_heads_kernel, {blocks, kThreads}, queue, Params{params, chunk_values, tile_rows});
}

void join_heads(const gpu::Queue& queue, Format activations, const HeadLinearParams& params) {
  const int chunk_values = 16 / bytes_of(activations);
  const dim3 blocks(params.rows, divide_up(params.weight.count() * params.outputs_each, chunk_values * kThreads));
  gpu::launch("join_heads", join_heads_kernel, {blocks, kThreads}, queue, Params{params, chunk_values, 0});
}

}  // namespace unspool::cuda
