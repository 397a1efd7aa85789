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
  /// By DeltaPart.
  float parts[3][kDeltaHeadSize];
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
    const float2 recalled = times(token.parts[kKeyPart]);
#pragma unroll
    for (int c = 0; c < kColumns; ++c) {
      const float update =
          token.step.strength * fmaf(-decay, c == 0 ? recalled.x : recalled.y, token.parts[kValuePart][first + c]);
#pragma unroll
      for (int j = 0; j < kPieces; ++j)
        pieces[c][j] = add_scaled(pieces[c][j] * decay, load4(token.parts[kKeyPart] + key_of(j)), update);
    }
  }

  int first;
  float4 pieces[kColumns][kPieces];
};

/// The convolution and the recurrence.
///
/// A block takes 32 columns of one value head's matrix through one run, in registers, which are few enough that on
/// Hopper it loads them, and starts the first convolution, while the previous kernel still runs. Each warp prepares a
/// part of each token in a double buffer, and after one barrier all take it in. Latency is the limit for a few
/// sequences, and for many the bandwidth that their states take.
template <class A>
__global__ void __launch_bounds__(kThreads) by_token_kernel(DeltaNetParams p) {
  ptx::release_successor();
  const auto head = static_cast<int>(blockIdx.x / kBlocksInHead % p.value_heads);
  const RecurrentRun run = p.runs[blockIdx.x / kBlocksInHead / p.value_heads];
  if (run.rows == 0) return ptx::await_predecessor();
  const int warp = gpu::warp_index();
  const int own = TokenInputs<A>::own_index();
  const int part = min(warp, static_cast<int>(kValuePart));
  TokenInputs<A> inputs(p, run.first_row, head);
  DeltaHeadState& state = p.head_in(inputs.token().state, head);
  const bool is_empty = inputs.token().position == 0;
  Columns columns{static_cast<int>(blockIdx.x % kBlocksInHead) * kBlockColumns +
                  gpu::thread_index() / kLanes * kColumns};
  columns.load(state, is_empty);
  const float2 decay_weights = inputs.decay_weights();
  auto earlier = inputs.earlier(part);

  auto* tokens = reinterpret_cast<Token*>(ptx::shared_memory());
  if constexpr (sizeof(A) == 2) {
    const int pending = is_empty ? 0 : state.pending;
#pragma unroll 1
    for (int i = 0; i < pending; ++i) {
      if (warp < 2)
        store4(tokens->parts[kKeyPart + warp] + own,
               load4(reinterpret_cast<const A*>(state.pending_heads[warp][i]) + own));
      if (gpu::thread_index() == 0) tokens->step = state.pending_steps[i];
      __syncthreads();
      columns.take_in(*tokens);
      __syncthreads();
    }
  }
  ptx::await_predecessor();

#pragma unroll 1
  for (int row = run.first_row;;) {
    Token& token = tokens[row % 2];
    if (warp == part) {
      const float4 values = inputs.convolve(part, earlier);
      store4(token.parts[part] + own, part == kValuePart ? values : inputs.normalise(part, values));
    } else if (gpu::lane_index() == 0) {
      token.step = inputs.step(decay_weights);
    }
    __syncthreads();
    columns.take_in(token);
    const float2 read = columns.times(token.parts[kQueryPart]);
    if (gpu::thread_index() % kLanes == 0) store2(p.read_of(row, head) + columns.first, read.x, read.y);
    if (inputs.token().snapshot >= 0) columns.store(p.head_in(inputs.token().snapshot, head));
    if (++row == run.first_row + run.rows) break;
    inputs = TokenInputs<A>(p, row, head);
    earlier = inputs.earlier(part);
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
