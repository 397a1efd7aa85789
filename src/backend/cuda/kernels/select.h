#pragma once

// Token selection, by the rule of Sampling in backend/step.h.

#include "backend/cuda/kernels/types.h"
#include "unspool/gpu/runtime/memory.h"
#include "unspool/gpu/runtime/stream.h"

namespace unspool::cuda {

struct Candidate {
  float value;
  int token;
};

struct PickInput {
  std::uint64_t key;
  /// 0 for a greedy or a forced pick.
  float temperature;
  /// 0 and 1 are off, and are off unless the temperature is positive. top_k is below the number of choosable tokens.
  int top_k;
  float top_p;
  int alternatives;
  /// Each of these is -1 for none.
  int forced;
  int token_slot;
  int result;
};

struct PickResult {
  static constexpr int kMaxAlternatives = 20;

  /// Log-probabilities. The token is -1 where the row was not finite.
  Candidate chosen;
  Candidate alternatives[kMaxAlternatives];
};

/// Which kernels some pick of a pass needs. A greedy pass runs only one.
struct SelectNeeds {
  bool sampling;
  bool top_k;
  bool top_p;
  bool alternatives;
};

/// What the kernels pass on about one row.
struct RowState {
  float peak;
  float log_sum;
  /// The greedy choice, whose token is -1 where the row is not finite.
  Candidate best;
  /// Candidates have an ordered key of at least `floor`. The search for the next floor has settled on `prefix`, and
  /// needs `remaining` more weight from the keys that start with it.
  std::uint32_t floor;
  std::uint32_t prefix;
  unsigned long long remaining;
};

/// Starts at zero.
struct SelectScratch {
  static SelectScratch carve(gpu::Carver& carver, int picks, int vocabulary);

  RowState* states;
  int* arrivals;
  unsigned long long* histograms;
  /// PickResult::kMaxAlternatives for each chunk of each row.
  float2* partials;
};

struct SelectParams {
  const float* logits;
  int vocabulary;
  int choosable;
  const PickInput* picks;
  int pick_count;
  SelectScratch scratch;
  int* token_slots;
  PickResult* results;
};

void select_tokens(const gpu::Queue& queue, const SelectNeeds& needs, const SelectParams& params);

/// A part of select_tokens(): raises each row's floor to the threshold of its top-k or its top-p.
enum class Filter { kTopK, kTopP };
void apply_filter(const gpu::Queue& queue, Filter filter, const SelectParams& params);

}  // namespace unspool::cuda
