// The interpreter's mixture of experts.

#include <algorithm>
#include <limits>
#include <numeric>

#include "backend/reference/functions.h"
#include "backend/reference/interpreter.h"

namespace unspool::reference {
namespace {

/// The indices of the `count` largest, best first, with ties to the lower index.
std::vector<int> best_of(std::span<const double> values, int count) {
  std::vector<int> order(values.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater{}, [&](int i) {
    return std::isnan(values[i]) ? std::numeric_limits<double>::infinity() : values[i];
  });
  order.resize(count);
  return order;
}

void keep_best_groups(const Routing& routing, std::span<double> merits) {
  const std::size_t size = routing.experts / routing.groups;
  std::vector<double> sums(routing.groups);
  for (std::size_t group = 0; group < sums.size(); ++group) {
    for (const int i : best_of(merits.subspan(group * size, size), 2)) sums[group] += merits[group * size + i];
  }
  const std::vector<int> ranked = best_of(sums, routing.groups);
  for (const int group : std::span(ranked).subspan(routing.chosen_groups)) {
    std::ranges::fill(merits.subspan(group * size, size), -std::numeric_limits<double>::infinity());
  }
}

double apply_gate(const Gating& gating, double gate, double up) {
  if (gating.limit == 0) return activate(gating.activation, gate) * up;
  gate = std::min<double>(gate, gating.limit);
  return (std::clamp<double>(up, -gating.limit, gating.limit) + 1) * gate * sigmoid(1.702 * gate);
}

}  // namespace

std::vector<std::pair<int, double>> Interpreter::route(const Routing& routing, const Row& logits) const {
  std::vector<double> scores(logits.begin(), logits.begin() + routing.experts);
  std::vector<double> merits = scores;
  if (routing.scores == Routing::Scores::kSoftmax) {
    softmax(scores);
  } else {
    for (int i = 0; i < routing.experts; ++i) {
      scores[i] = sigmoid(scores[i]);
      merits[i] = scores[i] + element(routing.choice_bias, i);
    }
    if (routing.groups > 1) keep_best_groups(routing, merits);
  }

  std::vector<std::pair<int, double>> choices;
  double sum = 1e-20;
  for (const int expert : best_of(merits, routing.chosen)) {
    choices.emplace_back(expert, scores[expert]);
    sum += scores[expert];
  }
  for (auto& [expert, weight] : choices) {
    if (routing.renormalise) weight /= sum;
    weight *= routing.scale * (routing.expert_scales ? element(routing.expert_scales, expert) : 1);
  }
  if (routing.shared != Routing::Shared::kNone) {
    choices.emplace_back(routing.experts, routing.shared == Routing::Shared::kGated ? sigmoid(logits.back()) : 1);
  }
  return choices;
}

Row Interpreter::evaluate(const op::Experts& op, const Token& token) const {
  const Row& x = token.values[op.input];
  std::vector<double> sums(op.experts.front().down.weight.rows());
  for (const auto& [index, weight] : route(op.routing, token.values[op.logits])) {
    const op::Experts::Expert& expert = op.experts[index];
    const Row gate = project(x, expert.gate.weight, expert.gate.bias);
    Row inner = project(x, expert.up.weight, expert.up.bias);
    for (std::size_t i = 0; i < inner.size(); ++i) {
      inner[i] = static_cast<float>(apply_gate(op.gating, gate[i], inner[i]));
    }
    const Row y = project(inner, expert.down.weight, expert.down.bias);
    for (std::size_t i = 0; i < y.size(); ++i) sums[i] += weight * y[i];
  }
  return {sums.begin(), sums.end()};
}

}  // namespace unspool::reference
