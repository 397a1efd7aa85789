// The delta net's recurrence on tensor cores, 16 tokens at a time.
//
// For a chunk that finds the matrix S, let g be each token's level and G[i][j] = 2^(g[i] - g[j]). The tokens' updates U
// depend on each other only through a triangular system, whose inverse does not involve S:
//
//   U = solve (V - 2^g K S)     solve = (I + strength * (G o K K^T below the diagonal))^-1 * strength
//   O = 2^g Q S + read U        read = G o Q K^T, up to the diagonal
//   S' = 2^g[15] S + K^T (2^(g[15] - g) U)

#include <cstddef>

#include "backend/cuda/kernels/delta_net/token_inputs.cuh"
#include "backend/cuda/kernels/mma/warp_attention.cuh"
#include "unspool/gpu/runtime/launch.h"

namespace unspool::cuda {
namespace {

constexpr int kWarps = 4;
constexpr int kThreads = kWarps * gpu::kWarpSize;
constexpr int kRowBytes = sizeof(ChunkKeys::rows[0]);

/// Attention's two products are the ones that a chunk needs: its `output` is S^T for 16 values.
template <class T>
using Products = mma::WarpAttention<T, kDeltaHeadSize, kRowBytes>;

/// The first of a lane's two columns in one 16 x 8 piece.
__device__ int column_in(int piece) { return 8 * piece + gpu::lane_index() % 4 * 2; }

struct PrepareMemory {
  ChunkKeys keys;
  float triangles[kWarps][kChunkTokens][kChunkTokens + 1];
};

/// Which of a chunk's tokens are this pass's. Those before them are pending in the state, unless decode has taken them
/// in. The rest are zeros, which change nothing.
struct ChunkPart {
  __device__ ChunkPart(const DeltaNetParams& p, const RecurrentRun& chunk)
      : first(p.row_inputs[chunk.first_row]),
        begin(first.position % kChunkTokens),
        end(begin + chunk.rows),
        first_row(chunk.first_row - begin),
        pending(begin > 0 ? p.head_in(first.state, 0).pending : 0) {}

  __device__ bool has(int token) const { return token >= begin && token < end; }
  __device__ int nearest_row(int token) const { return first_row + max(begin, min(token, end - 1)); }

  RecurrentRow first;
  int begin;
  int end;
  int first_row;
  int pending;
};

/// One warp's work for one value head, given K K^T and Q K^T.
template <class T>
__device__ __forceinline__ void mix(const DeltaNetParams& p, const ChunkPart& part, int head, const float4 (&by_key)[2],
                                    const float4 (&by_query)[2], float (&triangle)[kChunkTokens][kChunkTokens + 1],
                                    ChunkValues& to) {
  const int lane = gpu::lane_index();
  const int token = lane % kChunkTokens;
  const TokenInputs<T> inputs(p, part.nearest_row(token), head);
  DeltaStep step = part.has(token) ? inputs.step(inputs.decay_weights()) : DeltaStep{};
  if (token < part.pending) step = p.head_in(part.first.state, head).pending_steps[token];
  const float level = gpu::warp_inclusive_scan(step.log_decay, gpu::Sum{});
  if (lane == token) {
    to.steps[token] = step;
    to.mixing.levels[token] = level;
    to.mixing.snapshots[token] = part.has(token) ? inputs.token().snapshot : -1;
  }

  // The decayed products are zero above the diagonal, where the decay itself could overflow.
  float4 read[2];
  ptx::sync_warp();
#pragma unroll
  for (int piece = 0; piece < 2; ++piece) {
    const auto entry = [&](int lower, int next, float by_keys, float by_queries) {
      const int row = lane / 4 + 8 * lower;
      const int column = column_in(piece) + next;
      const float decay = ptx::fast_exp2(gpu::value_of_lane(level, row) - gpu::value_of_lane(level, column));
      const float strength = gpu::value_of_lane(step.strength, row);
      triangle[row][column] = column < row ? strength * decay * by_keys : 0;
      return column <= row ? decay * by_queries : 0;
    };
    read[piece] = {entry(0, 0, by_key[piece].x, by_query[piece].x), entry(0, 1, by_key[piece].y, by_query[piece].y),
                   entry(1, 0, by_key[piece].z, by_query[piece].z), entry(1, 1, by_key[piece].w, by_query[piece].w)};
  }
  to.mixing.read[lane] = {ptx::pack<T>(read[0].x, read[0].y), ptx::pack<T>(read[1].x, read[1].y),
                          ptx::pack<T>(read[0].z, read[0].w), ptx::pack<T>(read[1].z, read[1].w)};
  ptx::sync_warp();

  // A lane finds one column of `solve` by forward substitution.
  float solved[kChunkTokens];
#pragma unroll
  for (int row = 0; row < kChunkTokens; ++row) {
    solved[row] = row == token ? step.strength : 0;
#pragma unroll
    for (int column = 0; column < row; ++column)
      solved[row] = fmaf(-triangle[row][column], solved[column], solved[row]);
  }
  ptx::sync_warp();
#pragma unroll
  for (int row = 0; row < kChunkTokens; ++row) {
    if (lane == token) triangle[row][token] = solved[row];
  }
  ptx::sync_warp();
  const auto pair = [&](int lower, int piece) {
    const float* entries = &triangle[lane / 4 + 8 * lower][column_in(piece)];
    return ptx::pack<T>(entries[0], entries[1]);
  };
  to.mixing.solve[lane] = {pair(0, 0), pair(0, 1), pair(1, 0), pair(1, 1)};
}

/// All that a chunk can know without the matrix: the convolution, the norms, and its ChunkMixing.
///
/// Block (x, y) takes chunk x for key head y and its value heads. Each warp prepares four tokens, and after one barrier
/// mixes one value head after another. The instructions of the convolution are the limit.
template <class T>
__global__ void __launch_bounds__(kThreads) prepare_chunks_kernel(DeltaNetParams p) {
  ptx::require_mma<T>();
  ptx::release_successor();
  const auto chunk = static_cast<int>(blockIdx.x);
  const auto key_head = static_cast<int>(blockIdx.y);
  const int first_head = key_head * p.group();
  const int own = TokenInputs<T>::own_index();
  const ChunkPart part(p, p.chunks[chunk]);
  ChunkKeys& keys = row_of(p.chunk_keys, chunk, p.key_heads)[key_head];
  ChunkValues* values = row_of(p.chunk_values, chunk, p.value_heads);
  auto& shared = *reinterpret_cast<PrepareMemory*>(ptx::shared_memory());
  const auto choose = [&](int token, float4 fresh, int head, int which) {
    if (token >= part.pending) return part.has(token) ? fresh : float4{};
    return load4(reinterpret_cast<const T*>(p.head_in(part.first.state, head).pending_heads[which][token]) + own);
  };
  ptx::await_predecessor();

#pragma unroll 1
  for (int token = gpu::warp_index(); token < kChunkTokens; token += kWarps) {
    const TokenInputs<T> inputs(p, part.nearest_row(token), first_head);
    const float4 fresh[] = {inputs.convolve(kQueryPart), inputs.convolve(kKeyPart)};
    const float4 query = inputs.normalise(kQueryPart, fresh[0]);
    const float4 key = choose(token, inputs.normalise(kKeyPart, fresh[1]), first_head, 0);
    store4(reinterpret_cast<T*>(keys.rows[token]) + own, key);
    store4(reinterpret_cast<T*>(keys.rows[kChunkTokens + token]) + own, query);
    store4(reinterpret_cast<T*>(shared.keys.rows[token]) + own, key);
    store4(reinterpret_cast<T*>(shared.keys.rows[kChunkTokens + token]) + own, query);
#pragma unroll 1
    for (int head = first_head; head < first_head + p.group(); ++head) {
      store4(reinterpret_cast<T*>(values[head].halves[own / ChunkValues::kHalf][token]) + own % ChunkValues::kHalf,
             choose(token, TokenInputs<T>(p, part.nearest_row(token), head).convolve(kValuePart), head, 1));
    }
  }
  __syncthreads();
  if (gpu::warp_index() >= p.group()) return;

  const auto times_keys = [&](int first_row, float4(&sums)[2]) {
    const int lane = gpu::lane_index();
    Products<T> products;
#pragma unroll
    for (int i = 0; i < kDeltaHeadSize / 16; ++i) {
      products.queries[i] =
          ptx::load_matrices(ptx::shared_base() + (first_row + lane % 16) * kRowBytes + i * 32 + lane / 16 * 16);
    }
    products.score(ptx::shared_base(), sums);
  };
  float4 by_key[2] = {};
  float4 by_query[2] = {};
  times_keys(0, by_key);
  times_keys(kChunkTokens, by_query);
#pragma unroll 1
  for (int head = first_head + gpu::warp_index(); head < first_head + p.group(); head += kWarps) {
    mix<T>(p, part, head, by_key, by_query, shared.triangles[gpu::warp_index()], values[head]);
  }
}

constexpr int kStages = 4;

/// What a block of the recurrence needs of one chunk.
struct Stage {
  ChunkKeys keys;
  std::uint16_t values[kChunkTokens][ChunkValues::kHalf + 8];
  ChunkMixing mixing;
};

template <class Part>
__device__ __forceinline__ void start_copy(ptx::SharedAddress to, const Part& from) {
  constexpr int kBytes = sizeof(Part);
#pragma unroll
  for (int first = 0; first < kBytes; first += 16 * kThreads) {
    const int at = first + 16 * gpu::thread_index();
    if (at < kBytes) ptx::copy_async(to + at, reinterpret_cast<const char*>(&from) + at);
  }
}

/// The recurrence.
///
/// A block takes half of one value head's matrix through one run, and each of its warps keeps 16 columns in registers.
/// Chunks come through a ring in shared memory, with one barrier for each. The limit is the latency of a chunk's chain
/// of three products.
template <class T>
__global__ void __launch_bounds__(kThreads) by_chunk_kernel(DeltaNetParams p) {
  ptx::require_mma<T>();
  ptx::release_successor();
  const int lane = gpu::lane_index();
  const auto half = static_cast<int>(blockIdx.x % 2);
  const auto head = static_cast<int>(blockIdx.x / 2 % p.value_heads);
  const RecurrentRun run = p.runs[blockIdx.x / 2 / p.value_heads];
  const RecurrentRow first = p.row_inputs[run.first_row];
  const int end_row = run.first_row + run.rows;
  const int chunks = divide_up(first.position % kChunkTokens + run.rows, kChunkTokens);
  const int upper = half * ChunkValues::kHalf + 16 * gpu::warp_index() + lane / 4;

  Products<T> matrix;
  const auto for_each_pair = [&](int state, auto visit) {
    auto& rows = p.head_in(state, head).matrix;
#pragma unroll
    for (int i = 0; i < kDeltaHeadSize / 8; ++i) {
      visit(*reinterpret_cast<float2*>(rows[upper] + column_in(i)), matrix.output[i].x, matrix.output[i].y);
      visit(*reinterpret_cast<float2*>(rows[upper + 8] + column_in(i)), matrix.output[i].z, matrix.output[i].w);
    }
  };
  if (first.position > 0) {
    for_each_pair(first.state, [](float2 stored, float& left, float& right) {
      left = stored.x;
      right = stored.y;
    });
  }
  const ChunkKeys* keys = row_of(p.chunk_keys, first.chunk, p.key_heads) + head / p.group();
  const ChunkValues* values = row_of(p.chunk_values, first.chunk, p.value_heads) + head;
  const auto load = [&](int chunk) {
    const ptx::SharedAddress to = ptx::shared_base() + chunk % kStages * sizeof(Stage);
    if (chunk < chunks) {
      start_copy(to, *row_of(keys, chunk, p.key_heads));
      start_copy(to + offsetof(Stage, values), row_of(values, chunk, p.value_heads)->halves[half]);
      start_copy(to + offsetof(Stage, mixing), row_of(values, chunk, p.value_heads)->mixing);
    }
    ptx::commit_copies();
  };
  ptx::await_predecessor();
#pragma unroll 1
  for (int chunk = 0; chunk < kStages - 1; ++chunk) load(chunk);

#pragma unroll 1
  for (int chunk = 0; chunk < chunks; ++chunk) {
    ptx::await_copies<kStages - 2>();
    __syncthreads();
    const ptx::SharedAddress address = ptx::shared_base() + chunk % kStages * sizeof(Stage);
    const ChunkMixing& mixing = reinterpret_cast<const Stage*>(ptx::shared_memory())[chunk % kStages].mixing;
    const int first_row = run.first_row - first.position % kChunkTokens + chunk * kChunkTokens;
    const auto for_tokens = [&](int piece, float offset, float sign) {
      const float left = ptx::fast_exp2(fmaf(mixing.levels[column_in(piece)], sign, offset));
      const float right = ptx::fast_exp2(fmaf(mixing.levels[column_in(piece) + 1], sign, offset));
      return float4{left, right, left, right};
    };
    const auto multiply = [](float4(&sums)[2], const float4(&left)[2], uint4 right) {
      const uint4 operand = Products<T>::operand_of(left[0], left[1]);
      ptx::mma<T>(sums[0], operand, {right.x, right.y});
      ptx::mma<T>(sums[1], operand, {right.z, right.w});
    };

    // Everything is transposed here: rows are the head's values, and columns are tokens.
#pragma unroll
    for (int i = 0; i < kDeltaHeadSize / 16; ++i) {
      matrix.queries[i] = Products<T>::operand_of(matrix.output[2 * i], matrix.output[2 * i + 1]);
    }
    float4 recalled[4] = {};
    matrix.score(address, recalled);
    load(chunk + kStages - 1);
    const uint4 given = ptx::load_matrices_transposed(address + offsetof(Stage, values) +
                                                      (lane % 8 + lane / 16 * 8) * sizeof(Stage::values[0]) +
                                                      (2 * gpu::warp_index() + lane / 8 % 2) * 16);
    float4 errors[2];
    float4 reads[2];
#pragma unroll
    for (int piece = 0; piece < 2; ++piece) {
      const float4 kept = for_tokens(piece, 0, 1);
      const float2 top = ptx::unpack<T>(piece == 0 ? given.x : given.z);
      const float2 bottom = ptx::unpack<T>(piece == 0 ? given.y : given.w);
      errors[piece] = add_scaled({top.x, top.y, bottom.x, bottom.y}, kept * recalled[piece], -1);
      reads[piece] = kept * recalled[2 + piece];
    }
    float4 updates[2] = {};
    multiply(updates, errors, mixing.solve[lane]);
    multiply(reads, updates, mixing.read[lane]);

    // Lane i names the snapshot of token i, and lane 16 + i the run's own state if token i ends the run.
    const int token = lane % kChunkTokens;
    const int target = lane == token ? mixing.snapshots[token] : first_row + token + 1 == end_row ? first.state : -1;
    const auto save = [&](bool wanted) {
#pragma unroll 1
      for (std::uint32_t lanes = ptx::ballot(wanted && target >= 0); lanes != 0; lanes &= lanes - 1) {
        for_each_pair(gpu::value_of_lane(target, __ffs(lanes) - 1), [](float2& stored, float left, float right) {
          stored = {left, right};
        });
      }
    };
    save(token + 1 < kChunkTokens);
    const float last = mixing.levels[kChunkTokens - 1];
    const float decay = ptx::fast_exp2(last);
#pragma unroll
    for (float4& piece : matrix.output) piece = piece * decay;
    const float4 remaining[2] = {updates[0] * for_tokens(0, last, -1), updates[1] * for_tokens(1, last, -1)};
    matrix.accumulate(remaining, address);

#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int row = first_row + column_in(i / 2) + i % 2;
      if (row < run.first_row || row >= end_row) continue;
      p.read_of(row, head)[upper] = i % 2 == 0 ? reads[i / 2].x : reads[i / 2].y;
      p.read_of(row, head)[upper + 8] = i % 2 == 0 ? reads[i / 2].z : reads[i / 2].w;
    }
    save(token + 1 == kChunkTokens);
  }
}

}  // namespace

void advance_by_chunk(const gpu::Queue& queue, Format activations, const DeltaNetParams& params) {
  with_half_type(activations, [&](auto type) {
    using T = decltype(type);
    gpu::launch("prepare_chunks", prepare_chunks_kernel<T>,
                {dim3(params.chunk_count, params.key_heads), kThreads, sizeof(PrepareMemory)}, queue, params);
    gpu::launch("delta_net_by_chunk", by_chunk_kernel<T>,
                {dim3(2 * params.run_count * params.value_heads), kThreads, kStages * sizeof(Stage)}, queue, params);
  });
}

}  // namespace unspool::cuda
