#include "backend/cpu/stages/router.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <vector>

namespace unspool::cpu {
namespace {

constexpr double kBestMerit = std::numeric_limits<double>::infinity();

double sigmoid_of(double x) { return 1 / (1 + std::exp(-x)); }

/// A NaN wins, so that it reaches the result.
double comparable(double merit) { return std::isnan(merit) ? kBestMerit : merit; }

/// Lists the indices of `merits` with the best `count` first, in order, and ties to the lower index.
void rank_best(std::span<const double> merits, int count, std::vector<int>& order) {
  order.resize(merits.size());
  std::iota(order.begin(), order.end(), 0);
  std::partial_sort(order.begin(), order.begin() + count, order.end(),
                    [&](int a, int b) { return merits[a] != merits[b] ? merits[a] > merits[b] : a < b; });
}

void exclude_worst_groups(const Routing& routing, std::span<double> merits) {
  const std::size_t size = routing.experts / routing.groups;
  std::vector<double> sums(routing.groups);
  std::vector<int> order;
  for (std::size_t group = 0; group < sums.size(); ++group) {
    const std::span<const double> members = merits.subspan(group * size, size);
    rank_best(members, 2, order);
    sums[group] = comparable(members[order[0]] + members[order[1]]);
  }
  rank_best(sums, routing.chosen_groups, order);
  for (const int group : std::span(order).subspan(routing.chosen_groups)) {
    std::ranges::fill(merits.subspan(group * size, size), -kBestMerit);
  }
}

}  // namespace

void Router::route(const Kernels& kernels, MatrixView logits, std::span<Slot> all_slots) const {
  std::vector<double> merits(routing_.experts);
  std::vector<int> order;
  for (int row = 0; !all_slots.empty(); ++row, all_slots = all_slots.subspan(slots())) {
    write_merits(logits.row(row), merits);
    rank_best(merits, routing_.chosen, order);
    for (int i = 0; i < routing_.chosen; ++i) all_slots[i].expert = order[i];
    weigh(kernels, logits.row(row), all_slots.first(routing_.chosen));
    if (routing_.shared == Routing::Shared::kNone) continue;
    const double weight =
        routing_.shared == Routing::Shared::kGated ? sigmoid_of(logits.row(row)[routing_.experts]) : 1;
    all_slots[routing_.chosen] = {routing_.experts, static_cast<float>(weight)};
  }
}

void Router::write_merits(const float* logits, std::span<double> merits) const {
  const bool is_softmax = routing_.scores == Routing::Scores::kSoftmax;
  for (int i = 0; i < routing_.experts; ++i) {
    merits[i] =
        comparable(is_softmax ? logits[i] : sigmoid_of(logits[i]) + (choice_bias_ != nullptr ? choice_bias_[i] : 0));
  }
  if (routing_.groups > 1) exclude_worst_groups(routing_, merits);
}

void Router::weigh(const Kernels& kernels, const float* logits, std::span<Slot> chosen) const {
  const bool is_softmax = routing_.scores == Routing::Scores::kSoftmax;
  const float top = logits[chosen.front().expert];
  double sum = 1e-20;
  for (Slot& slot : chosen) {
    slot.weight =
        is_softmax ? std::exp(logits[slot.expert] - top) : static_cast<float>(sigmoid_of(logits[slot.expert]));
    sum += slot.weight;
  }
  // Renormalising cancels the softmax's own denominator.
  if (!routing_.renormalise) sum = is_softmax ? kernels.sum_exp(std::span(logits, routing_.experts), top) : 1;
  for (Slot& slot : chosen) {
    const double scale = routing_.scale * (expert_scales_ != nullptr ? expert_scales_[slot.expert] : 1);
    slot.weight = static_cast<float>(slot.weight / sum * scale);
  }
}

}  // namespace unspool::cpu
