#pragma once

// Kernels that move the KV cache's content between pages, for forks and for beams.

#include "backend/cuda/kernels/attention.h"
#include "unspool/gpu/runtime/stream.h"

namespace unspool::cuda {

/// The whole KV cache.
struct KvCache {
  /// As [layers][pages][runs][kPageTokens][token_bytes], where a run is one head's keys or values.
  char* data;
  int layers;
  int pages;
  int runs;
  /// A multiple of 16.
  int token_bytes;
  /// Each token's id, as [pages][kPageTokens].
  int* tokens;

  /// Of one layer.
  __host__ __device__ std::int64_t page_bytes() const { return std::int64_t{runs} * kPageTokens * token_bytes; }
  __host__ __device__ char* layer(int index) const { return data + page_bytes() * pages * index; }
};

struct CopyPageParams {
  KvCache cache;
  int from;
  int to;
};

void copy_page(const gpu::Queue& queue, const CopyPageParams& params);

/// One beam of a search, as BeamStep in backend/step.h describes it.
struct BeamInput {
  /// -1 in a beam that only fills a graph's fixed size.
  int slot;
  /// The beam's number in its search, whose beams are consecutive.
  int index;
  /// What the host says that it continues. With a parent of -1, all three are in its slot.
  int parent;
  int token;
  float score;

  int position;
  int shared_pages;
  /// The beam's own pages for that position, and for the one before.
  int page;
  int previous_page;
  /// Where the pass lists its pages: in splits, and in the page list unless that is -1.
  int first_split;
  int page_list;
};

/// Makes each beam continue its parent, before the pass that computes it.
struct FollowParams {
  KvCache cache;
  const BeamInput* beams;
  int beam_count;
  int* slot_tokens;
  const int* slot_parents;
  float* slot_scores;
  /// [slots][ancestry_stride]: the full pages that hold each beam's generated tokens.
  int* ancestry;
  int ancestry_stride;
  /// The pass's input, in which those pages replace the beam's own.
  KeySplit* splits;
  int* pages;
};

void follow_parents(const gpu::Queue& queue, const FollowParams& params);

}  // namespace unspool::cuda
