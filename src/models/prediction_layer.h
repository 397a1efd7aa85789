#pragma once

#include <span>
#include <vector>

#include "program/program.h"
#include "unspool/token.h"

namespace unspool {

/// A checkpoint's own layer for multi-token prediction. From the hidden state of one token and the id of the next, it
/// gives logits for the token after that, and a hidden state with which it can go on.
///
/// A hidden state is the residual stream after the last layer, which needs no work to export. The host looks up and
/// normalises the input, so the device holds no second table of embeddings.
struct PredictionLayer {
  /// Whose hidden state it is.
  enum class Origin { kModel, kLayer };

  /// It takes what append_input() writes, and exports its hidden states.
  Program program;
  Weight embedding;
  /// The gains of RMS norms: of the two halves of the input, and of the last norm of each Origin.
  std::vector<float> embedding_gain;
  std::vector<float> hidden_gain;
  std::vector<float> model_gain;
  std::vector<float> layer_gain;
  float epsilon = 0;

  /// Of a hidden state.
  int width() const { return static_cast<int>(hidden_gain.size()); }
  void append_input(TokenId token, std::span<const float> hidden, Origin origin, std::vector<float>& inputs) const;
};

/// Makes the program of a model that has such a layer export its hidden states. That changes none of its results.
void export_hidden_states(Program& program);

}  // namespace unspool
