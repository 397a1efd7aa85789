#include "models/prediction_layer.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace unspool {
namespace {

void normalise_row(std::span<float> row, std::span<const float> gain, float epsilon) {
  const float squares = std::transform_reduce(row.begin(), row.end(), row.begin(), 0.0F);
  const float factor = 1 / std::sqrt(squares / static_cast<float>(row.size()) + epsilon);
  for (std::size_t i = 0; i < row.size(); ++i) row[i] *= factor * gain[i];
}

}  // namespace

void PredictionLayer::append_input(TokenId token, std::span<const float> hidden, Origin origin,
                                   std::vector<float>& inputs) const {
  inputs.resize(inputs.size() + 2 * hidden.size());
  const std::span<float> embedded = std::span(inputs).last(2 * hidden.size()).first(hidden.size());
  embedding.read_rows(token, 1, DType::kF32, embedded.data());
  normalise_row(embedded, embedding_gain, epsilon);

  const std::span<float> state = std::span(inputs).last(hidden.size());
  std::ranges::copy(hidden, state.begin());
  normalise_row(state, origin == Origin::kModel ? model_gain : layer_gain, epsilon);
  normalise_row(state, hidden_gain, epsilon);
}

void export_hidden_states(Program& program) {
  for (const Operation& operation : program.operations) {
    if (const auto* pick = std::get_if<op::PickRows>(&operation)) program.outputs.exported = {pick->input};
  }
}

}  // namespace unspool
