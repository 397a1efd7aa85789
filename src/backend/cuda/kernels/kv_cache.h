#pragma once

// Kernels that move the KV cache's content between pages, for forks and for beams.

#include "backend/cuda/kernels/attention.h"
#include "unspool/gpu/runtime/stream.h"

namespace unspool::cuda {

/// One layer of a cache group, as [pages][runs][kPageTokens][token_bytes], where a run is one head's keys or values.
struct LayerPages {
  char* data;
  int runs;
  /// A multiple of 16.
  int token_bytes;

  __host__ __device__ std::int64_t page_bytes() const { return std::int64_t{runs} * kPageTokens * token_bytes; }
};

/// The pages of one cache group.
struct KvCache {
  /// In device memory.
  const LayerPages* layers;
  int layer_count;
  /// Each token's id, as [pages][kPageTokens]. Null in the window group.
  int* tokens;
};

/// The recurrent group: states of `floats` values each, a multiple of 4.
struct States {
  float* data;
  std::int64_t floats;

  __host__ __device__ float* operator[](int index) const { return data + index * floats; }
};

struct CopyPageParams {
  KvCache cache;
  int from;
  int to;
};

void copy_page(const gpu::Queue& queue, const CopyPageParams& params);

/// One beam of a search, as BeamStep in backend/step.h describes it, for one group of pages.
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
  /// The pages before this are the prompt's, or behind the window.
  int first_inherited;
  /// The beam's own pages for that position, and for the one before.
  int page;
  int previous_page;
  /// Where the pass lists its pages: in splits, and in the page list unless that is -1. The first split is the one
  /// of position 0, even where the pass leaves it out.
  int first_split;
  int page_list;
  int state;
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
  /// The pass's input, in which those pages replace the beam's own. A group without layers has no splits.
  KeySplit* splits;
  int* pages;
};

void follow_parents(const gpu::Queue& queue, const FollowParams& params);

struct FollowStatesParams {
  States states;
  const BeamInput* beams;
  int beam_count;
  const int* slot_parents;
};

/// Gives each beam its parent's state.
void follow_states(const gpu::Queue& queue, const FollowStatesParams& params);

}  // namespace unspool::cuda
