#pragma once

#include "backend/cuda/kernels/types.h"
#include "unspool/gpu/runtime/stream.h"

namespace unspool::cuda {

/// Causal attention over keys and values that are already in the cache.
struct AttentionParams {
  /// Both are [rows][heads * head_size], padded.
  const void* queries;
  void* output;
  int heads;
  CacheLayer cache;
  float scale;

  __host__ __device__ int stride() const { return padded(heads * cache.head_size); }
  __host__ __device__ int group() const { return heads / cache.kv_heads; }
};

/// Consecutive prompt tokens of one sequence.
struct QueryTile {
  static constexpr int kMaxRows = 64;

  int first_row;
  int rows;
  int first_position;
  /// Where the sequence's pages start in the page list.
  int page_list;
};

struct PromptAttentionParams {
  AttentionParams attention;
  const QueryTile* tiles;
  int tile_count;
  const int* pages;
};

void prompt_attention(const gpu::Queue& queue, Precision precision, const PromptAttentionParams& params);

/// One generated token's view of kKeys positions, from a multiple of kKeys on. A token's splits are consecutive.
struct KeySplit {
  static constexpr int kPages = 16;
  static constexpr int kKeys = kPages * kPageTokens;

  int row;
  /// How many of the positions the token sees; 0 in a split that only fills a graph's fixed size.
  int keys;
  /// How many were in the cache before this pass.
  int old_keys;
  /// This is number `index` of the token's `count`.
  int index;
  int count;
  int pages[kPages];
};

struct SplitAttentionParams {
  AttentionParams attention;
  const KeySplit* splits;
  int split_count;
  /// Scratch of [split_count][heads], with head_size values each in `partial_outputs`. `arrivals` starts at zero.
  float* partial_outputs;
  float2* partial_weights;
  int* arrivals;
};

void split_attention(const gpu::Queue& queue, Precision precision, const SplitAttentionParams& params);

}  // namespace unspool::cuda
