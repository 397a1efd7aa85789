// The delta net's recurrence, one token after another, in fp32.

#include "backend/cuda/kernels/delta_net/token_inputs.cuh"
#include "unspool/gpu/runtime/launch.h"

namespace unspool::cuda {
namespace {

constexpr int kThreads = 128;
/// So many neighbouring lanes share so many neighbouring columns of a matrix. A column belongs to one of the head's
/// values, and never meets another.
constexpr int kLanes = 8;
constexpr int kColumns = 2;
constexpr int kPieces = kDeltaHeadSize / kLanes / 4;
constexpr int kBlockColumns = kThreads / kLanes * kColumns;
constexpr int kBlocksInHead = kDeltaHeadSize / kBlockColumns;

struct alignas(16) Token {
  float query[kDeltaHeadSize];
  float key[kDeltaHeadSize];
  float value[kDeltaHeadSize];
  DeltaStep step;
};

__device__ int key_of(int piece) { return (piece * kLanes + gpu::thread_index() % kLanes) * 4; }

/// A lane's part of its columns.
struct Columns {
  __device__ __forceinline__ void load(const DeltaHeadState& state, bool is_empty) {
#pragma unroll
    for (int i = 0; i < kColumns * kPieces; ++i) {
      pieces[i / kPieces][i % kPieces] =
          is_empty ? float4{} : load4(state.matrix[first + i / kPieces] + key_of(i % kPieces));
    }
  }

  __device__ __forceinline__ void store(DeltaHeadState& state) const {
#pragma unroll
    for (int i = 0; i < kColumns * kPieces; ++i) {
      store4(state.matrix[first + i / kPieces] + key_of(i % kPieces), pieces[i / kPieces][i % kPieces]);
    }
  }

  __device__ __forceinline__ float2 times(const float* vector) const {
    float2 sums{};
#pragma unroll
    for (int j = 0; j < kPieces; ++j) {
      const float4 values = load4(vector + key_of(j));
      sums = {add_dot(sums.x, pieces[0][j], values), add_dot(sums.y, pieces[1][j], values)};
    }
    return gpu::warp_reduce<kLanes>(sums, [](float2 a, float2 b) { return float2{a.x + b.x, a.y + b.y}; });
  }

  __device__ __forceinline__ void take_in(const Token& token) {
    const float decay = ptx::fast_exp2(token.step.log_decay);
    const float2 recalled = times(token.key);
#pragma unroll
    for (int c = 0; c < kColumns; ++c) {
      const float update = token.step.strength * fmaf(-decay, c == 0 ? recalled.x : recalled.y, token.value[first + c]);
#pragma unroll
      for (int j = 0; j < kPieces; ++j)
        pieces[c][j] = add_scaled(pieces[c][j] * decay, load4(token.key + key_of(j)), update);
    }
  }

  int first;
  float4 pieces[kColumns][kPieces];
};

/// The convolution and the recurrence.
///
/// A block takes 32 columns of one value head's matrix through one run, in registers, which are few enough that on
/// Hopper it loads them while the previous kernel still runs. Three warps prepare each token in a double buffer, and
/// after one barrier all take it in. Latency is the limit for a few sequences, and for many the bandwidth that their
/// states take.
template <class A>
__global__ void __launch_bounds__(kThreads) by_token_kernel(DeltaNetParams p) {
  ptx::release_successor();
  const auto head = static_cast<int>(blockIdx.x / kBlocksInHead % p.value_heads);
  const RecurrentRun run = p.runs[blockIdx.x / kBlocksInHead / p.value_heads];
  if (run.rows == 0) return ptx::await_predecessor();
  const int warp = gpu::warp_index();
  const int own = TokenInputs<A>::own_index();
  const TokenInputs<A> first(p, run.first_row, head);
  DeltaHeadState& state = p.head_in(first.token().state, head);
  const bool is_empty = first.token().position == 0;
  Columns columns{static_cast<int>(blockIdx.x % kBlocksInHead) * kBlockColumns +
                  gpu::thread_index() / kLanes * kColumns};
  columns.load(state, is_empty);
  if (warp <= kValuePart) first.prefetch(warp);
  if (warp > kValuePart) ptx::prefetch((gpu::lane_index() == 0 ? p.decay_rates : p.decay_biases) + head);

  auto* tokens = reinterpret_cast<Token*>(ptx::shared_memory());
  if constexpr (sizeof(A) == 2) {
    const int pending = is_empty ? 0 : state.pending;
#pragma unroll 1
    for (int i = 0; i < pending; ++i) {
      if (warp < 2)
        store4((warp == 0 ? tokens->key : tokens->value) + own,
               load4(reinterpret_cast<const A*>(state.pending_heads[warp][i]) + own));
      if (gpu::thread_index() == 0) tokens->step = state.pending_steps[i];
      __syncthreads();
      columns.take_in(*tokens);
      __syncthreads();
    }
  }
  ptx::await_predecessor();

#pragma unroll 1
  for (int row = run.first_row; row < run.first_row + run.rows; ++row) {
    const TokenInputs<A> inputs = row == run.first_row ? first : TokenInputs<A>(p, row, head);
    Token& token = tokens[row % 2];
    if (warp == 0) {
      const auto [query, key] = inputs.query_and_key();
      store4(token.query + own, query);
      store4(token.key + own, key);
    } else if (warp == 1) {
      store4(token.value + own, inputs.value());
    } else if (gpu::thread_index() == 2 * gpu::kWarpSize) {
      token.step = inputs.step();
    }
    __syncthreads();
    columns.take_in(token);
    const float2 read = columns.times(token.query);
    if (gpu::thread_index() % kLanes == 0) store2(p.read_of(row, head) + columns.first, read.x, read.y);
    if (inputs.token().snapshot >= 0) columns.store(p.head_in(inputs.token().snapshot, head));
  }
  columns.store(state);
}

}  // namespace

void advance_by_token(const gpu::Queue& queue, Format activations, const DeltaNetParams& params) {
  const gpu::LaunchShape shape{dim3(params.run_count * params.value_heads * kBlocksInHead), kThreads,
                               2 * sizeof(Token)};
  with_type(activations, [&](auto type) {
    gpu::launch("delta_net_by_token", by_token_kernel<decltype(type)>, shape, queue, params);
  });
}

}  // namespace unspool::cuda
