#pragma once

#include <deque>
#include <optional>
#include <span>
#include <unordered_map>
#include <vector>

#include "engine/speculation/proposer.h"
#include "models/prediction_layer.h"

namespace unspool {

/// Keeps the last hidden states of each sequence, as the target's steps export them. A prediction layer reads a token
/// together with the state of the token before it.
class LayerInputs {
 public:
  /// Older states are dropped.
  static constexpr int kMostRows = 512;

  explicit LayerInputs(PredictionLayer layer) : layer_(std::move(layer)) {}
  const PredictionLayer& layer() const { return layer_; }

  /// The place for a step's outputs, which is empty unless they are of use. collected() must follow in any case.
  std::span<float> watch(const Scheduler::Batch& batch, bool is_wanted);
  void collected();
  void forget(SequenceId id) { sequences_.erase(id); }

  /// The first position from which the layer can read all of the candidate's tokens, if it can read the last.
  std::optional<int> first_readable(const Candidate& candidate) const;
  void append_input(const Candidate& candidate, int position, std::vector<float>& inputs) const;

 private:
  /// Consecutive ones, of which the last may belong to a rejected draft.
  struct States {
    int first = 0;
    std::deque<std::vector<float>> rows;

    int end() const { return first + static_cast<int>(rows.size()); }
  };

  /// A sequence's rows among a step's.
  struct Part {
    SequenceId id = 0;
    int position = 0;
    int first_row = 0;
    int rows = 0;
  };

  struct Flight {
    std::vector<Part> parts;
    std::vector<float> outputs;
  };

  PredictionLayer layer_;
  std::unordered_map<SequenceId, States> sequences_;
  std::deque<Flight> flights_;
};

}  // namespace unspool
