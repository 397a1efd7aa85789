// The end of a delta net: the gated norm, and what a state keeps beside its matrix.

#include "backend/cuda/kernels/delta_net/token_inputs.cuh"
#include "unspool/gpu/runtime/launch.h"

namespace unspool::cuda {
namespace {

constexpr int kWarps = 4;

/// Writes a head's history and pending tokens as they are after a row.
template <class A>
__device__ __forceinline__ void save(const DeltaNetParams& p, const TokenInputs<A>& inputs, int head, int state) {
  inputs.save_history(state);
  DeltaHeadState& to = p.head_in(state, head);
  const int lane = gpu::lane_index();
  const int own = inputs.own_index();
  const int pending = inputs.token().chunk >= 0 ? (inputs.token().position + 1) % kChunkTokens : 0;
  if (lane == 0) to.pending = pending;
  if (pending == 0) return;
  const ChunkKeys& keys = row_of(p.chunk_keys, inputs.token().chunk, p.key_heads)[head / p.group()];
  const ChunkValues& values = row_of(p.chunk_values, inputs.token().chunk, p.value_heads)[head];
  if (lane < pending) to.pending_steps[lane] = values.steps[lane];
#pragma unroll 1
  for (int token = 0; token < pending; ++token) {
    const auto key = *reinterpret_cast<const uint2*>(keys.rows[token] + own);
    const auto value =
        *reinterpret_cast<const uint2*>(values.halves[own / ChunkValues::kHalf][token] + own % ChunkValues::kHalf);
    *reinterpret_cast<uint2*>(to.pending_heads[0][token] + own) = key;
    *reinterpret_cast<uint2*>(to.pending_heads[1][token] + own) = value;
  }
}

/// The RMS norm of what each query read, times the gain and the gate. A row that ends a run or has a snapshot also
/// completes that state.
///
/// A warp takes one value head of one row, and a lane four values. There is no barrier. Latency is the limit for a few
/// rows, and memory bandwidth for many.
template <class A>
__global__ void __launch_bounds__(kWarps* gpu::kWarpSize) finish_kernel(DeltaNetParams p) {
  ptx::release_successor();
  const auto row = static_cast<int>(blockIdx.x);
  const int head = static_cast<int>(blockIdx.y) * kWarps + gpu::warp_index();
  if (head >= p.value_heads) return ptx::await_predecessor();
  const TokenInputs<A> inputs(p, row, head);
  const RecurrentRow& token = inputs.token();
  const int own = inputs.own_index();
  const float4 gain = load4(p.gain + min(own, p.value_size - 4));
  ptx::await_predecessor();

  const float4 read = load4(p.read_of(row, head) + own);
  const float4 z = inputs.gates();
  // A run's earliest rows need the history that its last row replaces, so that row saves their snapshots first.
  constexpr int kEarlyRows = kDeltaTaps - 2;
  const int early_rows = token.ends_run != 0 ? min(kEarlyRows, token.offset) : 0;
  const bool has_snapshot = token.snapshot >= 0 && (token.offset >= kEarlyRows || token.ends_run != 0);
#pragma unroll 1
  for (int i = 0; i < early_rows + (has_snapshot ? 1 : 0); ++i) {
    const TokenInputs<A> saved(p, i < early_rows ? row - token.offset + i : row, head);
    if (saved.token().snapshot >= 0) save(p, saved, head, saved.token().snapshot);
  }
  // A lane past a head's end has read another lane's history.
  ptx::sync_warp();
  if (token.ends_run != 0) save(p, inputs, head, token.state);

  const float squares = gpu::warp_reduce(add_dot(0, read, read), gpu::Sum{});
  const float scale = rsqrtf(squares * ptx::fast_reciprocal(static_cast<float>(p.value_size)) + p.epsilon);
  const float2 low = activate_any(p.gate, float2{z.x, z.y});
  const float2 high = activate_any(p.gate, float2{z.z, z.w});
  const float4 gates{low.x, low.y, high.x, high.y};
  A* output = row_of(static_cast<A*>(p.output), row, padded(p.value_width()));
  if (own < p.value_size) store4(output + head * p.value_size + own, read * scale * gain * gates);
  if (head == 0 && p.value_width() + own < padded(p.value_width())) store4(output + p.value_width() + own, {});
}

}  // namespace

void finish_delta_net(const gpu::Queue& queue, Format activations, const DeltaNetParams& params) {
  const gpu::LaunchShape shape{dim3(params.rows, divide_up(params.value_heads, kWarps)), kWarps * gpu::kWarpSize};
  with_type(activations,
            [&](auto type) { gpu::launch("finish_delta_net", finish_kernel<decltype(type)>, shape, queue, params); });
}

}  // namespace unspool::cuda
