#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "program/program.h"
#include "unspool/token.h"

namespace unspool::test {

/// A model whose logits depend on the last token alone. Every sum in it is exact in every format, so a test knows each
/// row without running a back end, and can hold a choice to the last token however coarse the arithmetic is.
class BigramModel {
 public:
  struct Options {
    DType dtype = DType::kF32;
    /// Every row is `logits` itself where this is false. Otherwise each adds its own values, of a deviation near 2.
    bool varies = true;
    /// This token's embedding is NaN.
    std::optional<TokenId> poisoned_token;
  };

  BigramModel(const std::vector<float>& logits, const Options& options);

  const Program& program() const { return program_; }
  std::span<const float> logits_after(TokenId token) const { return rows_[token % rows_.size()]; }

 private:
  Program program_;
  /// Tokens share these few in turn.
  std::vector<std::vector<float>> rows_;
};

/// Uniform between -spread and spread.
std::vector<float> random_logits(int vocabulary, float spread, std::uint64_t seed = 1);

}  // namespace unspool::test
