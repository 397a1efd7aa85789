#pragma once

#include <span>

#include "backend/cpu/kernels.h"
#include "backend/cpu/weights/weight_store.h"

namespace unspool::cpu {

/// An expert that a token meets.
struct Slot {
  int expert = 0;
  float weight = 0;
};

/// Chooses and weighs experts as Routing says.
class Router {
 public:
  Router(const Routing& routing, WeightStore& weights)
      : routing_(routing),
        expert_scales_(weights.vector(routing.expert_scales)),
        choice_bias_(weights.vector(routing.choice_bias)) {}

  int slots() const { return routing_.slots(); }
  /// Writes slots() slots for each row of logits, best first and the shared expert last.
  void route(const Kernels& kernels, MatrixView logits, std::span<Slot> all_slots) const;

 private:
  /// Writes what the experts compete with.
  void write_merits(const float* logits, std::span<double> merits) const;
  void weigh(const Kernels& kernels, const float* logits, std::span<Slot> chosen) const;

  Routing routing_;
  /// Either may be null.
  const float* expert_scales_;
  const float* choice_bias_;
};

}  // namespace unspool::cpu
