#pragma once

#include "backend/cuda/kernels/types.h"
#include "unspool/gpu/runtime/stream.h"

namespace unspool::cuda {

/// What is added to a head's scores, by how far the key stands after the query.
struct DistanceBias {
  /// [2 * reach + 1][heads], or null for none.
  const float* table;
  int reach;
};

/// Attention over keys and values that are already in the cache.
struct AttentionParams {
  static constexpr int kNoWindow = 1 << 30;

  /// Both are [rows][heads * head_size], padded.
  const void* queries;
  void* output;
  int heads;
  KvCacheLayer cache;
  float scale;
  /// A query sees no key that is this far behind it.
  int window = kNoWindow;
  DistanceBias bias = {};

  __host__ __device__ int stride() const { return padded(heads * cache.head_size); }
  __host__ __device__ int group() const { return heads / cache.kv_heads; }
};

/// Consecutive tokens of one prompt or one source.
struct QueryTile {
  static constexpr int kMaxRows = 64;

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
  /// Otherwise every query sees all of its tile's keys.
  bool causal;
};

void prefill_attention(const gpu::Queue& queue, Precision precision, const PrefillAttentionParams& params);

/// One generated token's view of kKeys positions, from a multiple of kKeys on. A token's splits are consecutive.
/// Neighbouring tokens with one source share their splits of it.
struct KeySplit {
  static constexpr int kPages = 16;
  static constexpr int kKeys = kPages * kPageTokens;

  int row;
  /// More than 1 only where each KV head has one query head.
  int rows;
  /// The token's own position, counted from this split's first.
  int query;
  /// How many of the positions the token sees; 0 in a split that only fills a graph's fixed size.
  int keys;
  /// How many were in the cache before this pass.
  int old_keys;
  /// This is number `index` of the token's `count`.
  int index;
  int count;
  int pages[kPages];
};

struct DecodeAttentionParams {
  AttentionParams attention;
  const KeySplit* splits;
  int split_count;
  /// No split has more rows, or more pages. Neither changes a result.
  int most_rows;
  int most_pages;
  /// Scratch of [split_count][most_rows][heads], with head_size values each in `partial_outputs`. `arrivals` starts at
  /// zero.
  float* partial_outputs;
  float2* partial_weights;
  int* arrivals;
};

/// How many tokens may share a split.
constexpr int most_rows_in_split(Precision precision) { return precision.tensor_cores ? 4 : 2; }

void decode_attention(const gpu::Queue& queue, Precision precision, const DecodeAttentionParams& params);

}  // namespace unspool::cuda
