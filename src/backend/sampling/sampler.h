#pragma once

#include <optional>
#include <span>
#include <vector>

#include "backend/step.h"

namespace unspool {

/// A pick, with all else that its choice depends on.
struct SampleTask {
  const Pick* pick = nullptr;
  /// Read only where needs_history().
  std::span<const TokenId> history;
  /// Set for a beam's pick. Its Choice::candidates are then that beam's own best tokens, for rank_candidates().
  const BeamStep* search = nullptr;
  int beam = 0;
  /// The beam's score so far.
  float score = 0;
};

/// Chooses tokens by the rules in step.h. A back end supplies the three passes over a row.
class Sampler {
 public:
  using Values = std::span<const float>;

  /// `choosable_tokens` is as in BackendOptions.
  explicit Sampler(int choosable_tokens) : choosable_tokens_(choosable_tokens) {}
  virtual ~Sampler() = default;

  /// `spare` is room for a row, which only rules and beams touch. The passes read `logits` or `spare`, from the start.
  Choice choose(Values logits, const SampleTask& task, std::span<float> spare) const;

 private:
  /// NaN where the row holds a NaN or +infinity, or nothing finite.
  virtual double log_sum_exp(Values row) const = 0;
  /// The tokens of the `count` > 0 largest values, or all where there are fewer: largest first, ties to the lower id.
  virtual std::vector<TokenId> likeliest(Values row, int count) const = 0;
  /// As SamplingParams says, from a row whose largest value is finite.
  virtual TokenId select(Values row, const SamplingParams& sampling) const = 0;
  /// Each logit minus the normaliser, rounded once. A back end may do this faster.
  virtual void write_logprobs(Values logits, double normaliser, std::span<float> row) const;

  Values choosable(Values row) const;
  std::optional<TokenId> ruled_token(Values logits, const SampleTask& task, std::span<float> spare) const;
  std::vector<BeamCandidate> children(Values logits, double normaliser, const SampleTask& task,
                                      std::span<float> row) const;

  int choosable_tokens_;
};

/// Sampler::choose() with plain passes, which sort and sum in double.
Choice choose_plainly(std::span<const float> logits, const SampleTask& task, int choosable_tokens);

/// The same for a pick outside a search.
Choice choose(std::span<const float> logits, const Pick& pick, int choosable_tokens,
              std::span<const TokenId> history = {});

}  // namespace unspool
