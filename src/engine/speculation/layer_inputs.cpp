#include "engine/speculation/layer_inputs.h"

#include <algorithm>

namespace unspool {

std::span<float> LayerInputs::watch(const Scheduler::Batch& batch, bool is_wanted) {
  Flight& flight = flights_.emplace_back();
  if (!is_wanted) return {};
  int rows = 0;
  bool chooses = false;
  for (const Scheduler::Chunk& chunk : batch.chunks) {
    const int count = std::max(1, static_cast<int>(chunk.tokens.size())) + static_cast<int>(chunk.draft.size());
    if (chunk.beams.size() == 1) {
      flight.parts.push_back({.id = chunk.sequence, .position = chunk.position, .first_row = rows, .rows = count});
      chooses = chooses || chunk.choices > 0;
    }
    rows += count * (chunk.is_decode ? static_cast<int>(chunk.beams.size()) : 1);
  }
  // The middle of a long prompt would be dropped before it was read, and a larger step takes too long to copy.
  if (rows > (chooses ? 4 : 1) * kMostRows) flight.parts.clear();
  if (flight.parts.empty()) return {};
  for (const Part& part : flight.parts) sequences_.try_emplace(part.id);
  flight.outputs.resize(static_cast<std::size_t>(rows) * layer_.width());
  return flight.outputs;
}

void LayerInputs::collected() {
  const Flight& flight = flights_.front();
  const auto width = static_cast<std::size_t>(layer_.width());
  for (const Part& part : flight.parts) {
    const auto entry = sequences_.find(part.id);
    if (entry == sequences_.end()) continue;
    States& states = entry->second;
    const int skipped = std::max(0, part.rows - kMostRows);
    const int position = part.position + skipped;
    if (position < states.first || position > states.end()) states.first = position;
    states.rows.resize(position - states.first);
    for (int row = part.first_row + skipped; row < part.first_row + part.rows; ++row) {
      const std::span<const float> values = std::span(flight.outputs).subspan(row * width, width);
      states.rows.emplace_back(values.begin(), values.end());
    }
    for (; std::ssize(states.rows) > kMostRows; ++states.first) states.rows.pop_front();
  }
  flights_.pop_front();
}

std::optional<int> LayerInputs::first_readable(const Candidate& candidate) const {
  const auto entry = sequences_.find(candidate.id);
  const int needed = candidate.length() - 2;
  if (entry == sequences_.end() || needed < entry->second.first || needed >= entry->second.end()) return std::nullopt;
  return entry->second.first + 1;
}

void LayerInputs::append_input(const Candidate& candidate, int position, std::vector<float>& inputs) const {
  const States& states = sequences_.at(candidate.id);
  layer_.append_input(candidate.tokens[position], states.rows.at(position - 1 - states.first),
                      PredictionLayer::Origin::kModel, inputs);
}

}  // namespace unspool
