#pragma once

// The one struct of sampling settings. A request's fields are written into it once (request/fields.cpp), and it then
// travels whole to the samplers: the plain one, the CPU's and the kernels. It therefore needs no CUDA header.

#include <cstdint>

#include "unspool/gpu/noise.h"

namespace unspool::gpu::sampling {

inline constexpr int kNone = -1;

/// How to choose a token from one row of logits. The default of each member changes nothing.
///
/// With temperature 0 the choice is the largest logit. Otherwise the candidates are those at or above the top_k-th
/// largest logit, and of these, those at or above the logit at which their probability, summed from the top, first
/// reaches top_p, and of these, those whose probability is at least min_p times the largest. The choice is the
/// candidate with the largest (logit - largest logit) / temperature + gumbel_noise(), which draws it in proportion to
/// its probability. Ties go to the lower id.
struct SamplingParams {
  float temperature = 0;
  /// 0 is off.
  int top_k = 0;
  float top_p = 1;
  float min_p = 0;
  /// Selects the noise. From draw_key() in noise.h.
  std::uint64_t key = 0;

  // The rest look at the row's history: its sequence up to the picked token, without a source. The penalties act first,
  // in this order and in fp32.

  /// Divides the positive and multiplies the negative value of each token in the history.
  float repetition_penalty = 1;
  /// A token that stands `count` > 0 times after the prompt loses count * frequency_penalty + presence_penalty.
  float presence_penalty = 0;
  float frequency_penalty = 0;
  /// Bans each token that would repeat an n-gram of the history. 0 is off.
  int no_repeat_ngram_size = 0;
  /// top_p becomes max(top_p * top_p_decay^count, min(top_p_min, top_p)), where count is the number of tokens after the
  /// prompt and after the last `top_p_reset` token.
  float top_p_decay = 1;
  float top_p_min = 0;
  int top_p_reset = kNone;
  /// How much of the history is the prompt, or a decoder's start token.
  int prompt_length = 0;

  UNSPOOL_HOST_DEVICE bool penalises() const {
    return repetition_penalty != 1 || presence_penalty != 0 || frequency_penalty != 0;
  }
  UNSPOOL_HOST_DEVICE bool uses_history() const { return penalises() || no_repeat_ngram_size > 0 || top_p_decay != 1; }
};

}  // namespace unspool::gpu::sampling
