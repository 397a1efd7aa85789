#pragma once

#include "backend/cuda/kernels/types.h"
#include "unspool/gpu/runtime/stream.h"

namespace unspool::cuda {

/// A relative position bias: what is added to a head's scores, by how far the key stands after the query. Distances
/// beyond `reach` count as `reach`.
struct DistanceBias {
  /// [2 * reach + 1][heads], or null for none.
  const float* table;
  int reach;
};

/// Attention over keys and values that are already in the KV cache.
struct AttentionParams {
  static constexpr int kNoWindow = 1 << 30;

  /// [rows][heads * head_size] and [rows][heads * value_size], padded.
  const void* queries;
  void* output;
  int heads;
  KvCacheLayer cache;
  float scale;
  /// The sliding window: a query sees no key that is this many positions behind it, or more.
  int window = kNoWindow;
  DistanceBias bias = {};
  /// As in Locality, or null.
  const float* sinks = nullptr;

  __host__ __device__ int stride() const { return padded(heads * cache.head_size); }
  __host__ __device__ int output_stride() const { return padded(heads * cache.value_size()); }
  __host__ __device__ int group() const { return heads / cache.kv_heads; }
};

/// The queries of a tile of prefill: consecutive tokens of one prompt, or of one source (an encoder's input).
struct QueryTile {
  static constexpr int kMaxRows = 128;

  int first_row;
  int rows;
  int first_position;
  /// Where the pages of their keys start in the page list.
  int page_list;
  /// How many keys the last of them sees.
  int keys;
};

struct PrefillAttentionParams {
  AttentionParams attention;
  const QueryTile* tiles;
  int tile_count;
  const int* pages;
  /// Without the causal mask, every query sees all of its tile's keys.
  bool causal;
  /// Of the queries' matrix.
  int rows;
};

void prefill_attention(const gpu::Queue& queue, Precision precision, const PrefillAttentionParams& params);

/// Decode attention cuts a token's keys into splits, which blocks take in parallel (split-KV). A split covers kKeys
/// positions, from a multiple of kKeys on, and a token's splits are consecutive in the list. In cross-attention,
/// neighbouring tokens that have the same source share their splits.
struct KeySplit {
  static constexpr int kPages = 16;
  static constexpr int kKeys = kPages * kPageTokens;

  int row;
  /// How many tokens share the split. It is more than 1 only where each KV head has one query head.
  int rows;
  /// The token's own position, counted from this split's first.
  int query;
  /// How many of the positions the token sees; 0 in a split that only pads a CUDA graph's fixed size.
  int keys;
  /// How many were in the KV cache before this pass.
  int old_keys;
  /// The token has `count` splits, and this is number `index`.
  int index;
  int count;
  int pages[kPages];
};

struct DecodeAttentionParams {
  AttentionParams attention;
  const KeySplit* splits;
  int split_count;
  /// Upper bounds on the rows and the pages of any split. Neither changes a result.
  int most_rows;
  int most_pages;
  /// Scratch for merging splits, each [split_count][most_rows][heads]. An entry is value_size values in
  /// `partial_outputs`, the softmax's maximum and sum in `partial_weights`, and a count of finished blocks in
  /// `arrivals`, which must start at zero.
  float* partial_outputs;
  float2* partial_weights;
  int* arrivals;
};

/// How many tokens may share a split.
constexpr int most_rows_in_split(Precision precision) { return precision.tensor_cores ? 4 : 2; }

void decode_attention(const gpu::Queue& queue, Precision precision, const DecodeAttentionParams& params);

}  // namespace unspool::cuda
