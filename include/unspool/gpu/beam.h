#pragma once

// One step of many beam searches.

#include <vector>

#include "unspool/gpu/logits.h"

namespace unspool::gpu {

inline constexpr int kMaxBeamWidth = 64;
inline constexpr int kMaxBeamEndTokens = 64;
/// The state of a row whose beam is empty.
inline constexpr std::int32_t kNoBeam = -3;

/// A token after one of a search's beams.
struct alignas(16) BeamCandidate {
  /// The index of that beam, from 0 to width - 1.
  std::int32_t parent;
  std::int32_t token;
  /// The parent's score plus the token's log-probability under the rules, in fp32.
  float score;
  /// The model's own.
  float logprob;
};

struct BeamOptions {
  /// A search has this many beams, which are consecutive rows of logits.
  int width = 1;
  /// In the first step a search has only one row, whose score is 0.
  bool is_first = false;
  std::vector<std::int32_t> end_tokens;
  /// Candidates rank by score minus this times their rank among their siblings, from 0.
  float diversity_rate = 0;
  /// Takes the log-softmax again after the rules, which act on log-probabilities here.
  bool renormalize = false;
};

/// All arrays are on the device, or in host memory that it can write.
struct BeamArrays {
  /// [searches][width], not read in the first step. A beam whose score is -infinity is empty.
  const float* scores = nullptr;
  /// [searches][2 * width]: the best candidates in order, without the end tokens that do not rank within the width.
  /// Ties go to the lower beam, and then to the lower id. Where there are too few, the rest have the token -1.
  BeamCandidate* candidates = nullptr;
  /// Each [searches][width]: the first `width` candidates that are not end tokens. A parent's best child stays in the
  /// parent's beam, and the others take the remaining beams in order. An empty beam is its own parent, with
  /// token 0. `next_scores` may be `scores`.
  std::int32_t* next_tokens = nullptr;
  std::int32_t* next_parents = nullptr;
  float* next_scores = nullptr;
  /// For each row 0, kNoBeam or kNotFinite. The last two give no candidates. May be null.
  std::int32_t* row_states = nullptr;
};

void beam_step(const Logits& logits, const BeamArrays& arrays, const BeamOptions& options, const LogitRules& rules = {},
               On on = {});

}  // namespace unspool::gpu
