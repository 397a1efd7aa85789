#pragma once

// The gated delta net (op::DeltaNet). Its matrices are always in fp32.
//
// Decode takes one token after another, and so does prefill without tensor cores. With them, prefill takes chunks of 16
// tokens that lie at fixed positions. A span that ends inside a chunk leaves the matrix as it was at the chunk's start,
// and keeps the chunk's tokens "pending" beside it. More prefill takes the chunk again from its start, and decode first
// takes the pending tokens in turn. So no result depends on where spans were cut.

#include "backend/cuda/kernels/kv_cache.h"
#include "backend/cuda/kernels/linear.h"

namespace unspool::cuda {

/// Heads are padded to this size, and convolutions at their start to this many taps.
inline constexpr int kDeltaHeadSize = 128;
inline constexpr int kDeltaTaps = 4;
inline constexpr int kChunkTokens = 16;

/// What a token does to a head's matrix, beside its key and value.
struct alignas(8) DeltaStep {
  /// In base 2.
  float log_decay;
  float strength;
};

/// A value head's part of a state. It has its own copy of what belongs to a shared key head.
struct alignas(64) DeltaHeadState {
  /// [value][key].
  float matrix[kDeltaHeadSize][kDeltaHeadSize];
  /// The convolution's earlier inputs, as [position % kDeltaTaps][query, key, value], in the format of activations.
  float history[kDeltaTaps][3][kDeltaHeadSize];
  /// As [key, value][token], in the format of activations.
  std::uint16_t pending_heads[2][kChunkTokens - 1][kDeltaHeadSize];
  DeltaStep pending_steps[kChunkTokens - 1];
  /// How many there are: none after decode, and otherwise all of the chunk's so far.
  int pending;
};

/// A chunk's keys and then its queries, for one key head. Rows are padded to spread over the banks of shared memory.
struct alignas(16) ChunkKeys {
  std::uint16_t rows[2 * kChunkTokens][kDeltaHeadSize + 8];
};

/// What relates a chunk's tokens to each other in one value head.
struct alignas(16) ChunkMixing {
  /// Two 16 x 16 matrices, as each lane's operands of ptx::mma(). The first turns each token's error into its update,
  /// and the second the updates into what each query reads of them.
  uint4 solve[32];
  uint4 read[32];
  /// The sum of the log decays up to each token.
  float levels[kChunkTokens];
  int snapshots[kChunkTokens];
};

struct alignas(16) ChunkValues {
  static constexpr int kHalf = kDeltaHeadSize / 2;

  std::uint16_t halves[2][kChunkTokens][kHalf + 8];
  ChunkMixing mixing;
  DeltaStep steps[kChunkTokens];
};

/// One token of a pass.
struct RecurrentRow {
  int state;
  int position;
  /// How many rows of the same run come before it.
  int offset;
  /// The state that takes a copy after this token, or -1.
  int snapshot;
  /// -1 where tokens are taken in turn.
  int chunk;
  int ends_run;
};

/// A sequence's consecutive rows in a pass. A run without rows only pads a CUDA graph's fixed size.
struct RecurrentRun {
  int first_row;
  int rows;
};

struct DeltaNetParams {
  /// Both are in the format of activations.
  const void* input;
  void* output;
  const RecurrentRow* row_inputs;
  int rows;
  const RecurrentRun* runs;
  int run_count;
  /// The part of each run in each chunk, for prefill on tensor cores. Without any, tokens are taken in turn.
  const RecurrentRun* chunks;
  int chunk_count;

  int key_heads;
  int value_heads;
  /// Multiples of 4.
  int key_size;
  int value_size;
  /// [channels][kDeltaTaps].
  const float* convolution;
  const float* decay_rates;
  const float* decay_biases;
  const float* gain;
  float epsilon;
  Nonlinearity gate;
  /// From this layer's first head on.
  States states;
  /// Scratch: what the queries read, as [rows][value_heads][kDeltaHeadSize], and [chunks][heads] of the others.
  float* reads;
  ChunkKeys* chunk_keys;
  ChunkValues* chunk_values;

  __host__ __device__ int value_width() const { return value_heads * value_size; }
  __host__ __device__ int channels() const { return 2 * key_heads * key_size + value_width(); }
  __host__ __device__ int group() const { return value_heads / key_heads; }
  __host__ __device__ DeltaHeadState& head_in(int state, int head) const {
    return reinterpret_cast<DeltaHeadState*>(states[state])[head];
  }
  __host__ __device__ float* read_of(int row, int head) const {
    return reads + (std::int64_t{row} * value_heads + head) * kDeltaHeadSize;
  }
};

/// A delta net is one of these two, which write `reads` and the matrices, and then finish_delta_net().
void advance_by_token(const gpu::Queue& queue, Format activations, const DeltaNetParams& params);
void advance_by_chunk(const gpu::Queue& queue, Format activations, const DeltaNetParams& params);
/// Writes the output, and the rest of the states.
void finish_delta_net(const gpu::Queue& queue, Format activations, const DeltaNetParams& params);

}  // namespace unspool::cuda
