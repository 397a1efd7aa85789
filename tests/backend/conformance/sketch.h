#pragma once

#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "program/builder.h"
#include "program/plan.h"
#include "support/tiny_program.h"

namespace unspool::test {

/// Builds a program by hand, over seeded weights that keep each value's deviation near 1 and the logits' near 2. Of the
/// model it takes the format, the hidden size, the vocabulary, the context and the poisoned token.
class Sketch : public ProgramBuilder {
 public:
  explicit Sketch(TinyModel model) : model_(std::move(model)) {}

  int hidden() const { return model_.hidden; }

  Weight matrix(int rows, int columns, float deviation);
  Weight vector(int size, float centre, float spread);
  Projection projection(int outputs, int inputs, bool has_bias = false);
  Normalization normalization(int size, op::Norm::Kind kind = op::Norm::Kind::kRms);
  static RotaryEmbedding rotation(int head_size, int pairs, op::Rotary::Pairing pairing, float base = 100);

  ValueId tokens(Rows rows = Rows::kTokens);
  /// The norm of a value of the hidden size, and a projection of such a value.
  ValueId normed(ValueId input) { return norm(input, normalization(hidden())); }
  ValueId project(ValueId input, int outputs) { return linear(input, projection(outputs, hidden())); }
  /// Projects a branch of this width to the hidden size, and adds it.
  ValueId add_branch(ValueId residual, ValueId branch, int width);
  /// Gives a value a second reader, which keeps it out of the stage that reads it.
  ValueId apart(ValueId value);

  // Each adds a branch to the residual, in the form that fuses.
  ValueId add_attention(ValueId residual, const AttentionShape& shape, const Locality& locality = {},
                        const std::optional<RotaryEmbedding>& embedding = std::nullopt);
  ValueId add_delta_net(ValueId residual, const DeltaNetShape& shape, int taps, Activation gate);

  ValueId logits(ValueId residual);
  Program end(ValueId logits, int short_context = 0) const;

 private:
  TinyModel model_;
  std::uint64_t weights_ = 0;
};

inline constexpr AttentionShape kSmallAttention{2, 1, 8, 0.35F};
inline constexpr DeltaNetShape kSmallDeltaNet{2, 4, 8, 16};

/// A delta net if it has such a shape, and otherwise a self-attention.
struct SketchLayer {
  int window = 0;
  std::optional<DeltaNetShape> delta_net;
  int taps = 4;
  Activation gate = Activation::kSilu;
};

Program layered_program(const TinyModel& model, const std::vector<SketchLayer>& layers);

template <class Stage>
int count_stages(const Program& program) {
  int count = 0;
  for (const fused::Stage& stage : fuse(program).stages) count += std::holds_alternative<Stage>(stage) ? 1 : 0;
  return count;
}

}  // namespace unspool::test
