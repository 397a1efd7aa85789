#include "support/bigram_model.h"

#include <array>
#include <cmath>
#include <cstddef>

#include "backend/sampling/noise.h"
#include "program/builder.h"

namespace unspool::test {
namespace {

constexpr int kBigramWidth = 8;
constexpr int kDistinctRows = 13;

/// Signs, which an RMS norm leaves as they are.
float embedding_value(int row, int column) { return (random_bits(7, row) >> column & 1) != 0 ? 1 : -1; }

}  // namespace

BigramModel::BigramModel(const std::vector<float>& logits, const Options& options) : rows_(kDistinctRows, logits) {
  const auto vocabulary = static_cast<int>(logits.size());
  std::vector<float> embedding;
  std::vector<float> output;
  for (TokenId token = 0; token < vocabulary; ++token) {
    for (int i = 0; i < kBigramWidth; ++i) {
      embedding.push_back(token == options.poisoned_token ? std::nanf("") : embedding_value(token % kDistinctRows, i));
      const int sixty_fourths = static_cast<int>(random_bits(8, output.size()) % 161) - 80;
      output.push_back(options.varies ? static_cast<float>(sixty_fourths) / 64 : 0);
    }
  }
  for (int row = 0; row < kDistinctRows; ++row) {
    std::array<float, kBigramWidth> signs{};
    for (int i = 0; i < kBigramWidth; ++i) signs[i] = embedding_value(row, i);
    const float* weight = output.data();
    for (float& logit : rows_[row]) {
      float sum = 0;
      for (const float sign : signs) sum += sign * *weight++;
      logit += sum;
    }
  }

  const auto matrix = [&](const std::vector<float>& values) {
    return Weight::from_values({"matrix", options.dtype, std::ssize(values) / kBigramWidth, kBigramWidth}, values);
  };
  const auto column = [](const std::vector<float>& values) {
    return Weight::from_values({"column", DType::kF32, std::ssize(values), 1}, values);
  };
  const auto zeros = [&] { return Projection{matrix(std::vector<float>(std::size_t{kBigramWidth} * kBigramWidth))}; };
  const Normalization norm{op::Norm::Kind::kRms, column(std::vector<float>(kBigramWidth, 1)), std::nullopt, 1e-12F};

  // The attention adds nothing, but gives the back end a cache.
  ProgramBuilder b;
  const ValueId x = b.embed_tokens(matrix(embedding));
  const ValueId normed = b.norm(x, norm);
  const ValueId query = b.linear(normed, zeros());
  const ValueId key = b.linear(normed, zeros());
  const ValueId value = b.linear(normed, zeros());
  const ValueId y = b.add(b.linear(b.attention(query, key, value, {1, 1, kBigramWidth, 1}), zeros()), x);
  const ValueId last = b.linear(b.norm(b.pick_rows(y), norm), {matrix(output), column(logits)});
  program_ = b.finish(last, {.max_context = 1 << 16, .fits_f16 = true});
}

std::vector<float> random_logits(int vocabulary, float spread, std::uint64_t seed) {
  return Weight::random({"logits", DType::kF32, vocabulary, 1}, {seed, 0, spread}).to_floats();
}

}  // namespace unspool::test
