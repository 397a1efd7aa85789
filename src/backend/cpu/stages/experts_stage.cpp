#include "backend/cpu/stages/experts_stage.h"

#include <algorithm>
#include <numeric>
#include <span>
#include <vector>

#include "backend/cpu/stages/products.h"
#include "backend/cpu/stages/router.h"

namespace unspool::cpu {
namespace {

/// Gives each slot of each token a place among rows that are sorted by expert. All experts' first products are then one
/// pass of the threads, and their second products another. A product treats its rows alone, and a token sums its slots
/// in their own order, so no bit depends on the other tokens.
class Experts final : public Stage {
 public:
  Experts(const fused::Experts& experts, WeightStore& weights)
      : input_(experts.input),
        logits_(experts.logits),
        addend_(experts.addend),
        scale_(experts.scale),
        gating_(experts.gating),
        router_(experts.routing, weights),
        gate_up_(bind(experts.gate_up, /*gated=*/true, weights)),
        down_(bind(experts.down, /*gated=*/false, weights)) {}

  std::size_t scratch_floats(int rows, int /*threads*/) const override {
    const std::size_t floats = outer_stride() + stride_for(inner()) + quantised_floats(std::max(width(), inner()));
    return floats * rows * router_.slots();
  }

  void run(Machine& machine, const RowRange& rows) override {
    route(machine, rows.count);
    const auto places = static_cast<int>(slots_.size());
    // The inputs and then the results.
    const MatrixView outer{machine.scratch, outer_stride()};
    const MatrixView gated{outer.row(places), stride_for(inner())};
    auto* codes = reinterpret_cast<std::byte*>(gated.row(places));

    const QuantisedRows quantised = layout() == nullptr ? QuantisedRows() : QuantisedRows(codes, places, *layout());
    gather(machine, rows.count, outer, quantised);
    multiply(machine, gate_up_,
             {.activation = gating_.activation,
              .limit = gating_.limit,
              .input = outer,
              .quantised_input = quantised,
              .output = gated});
    multiply(machine, down_,
             {.input = gated,
              .quantised_input = quantise_rows(machine, *down_.front().weight, gated, places, codes),
              .output = outer});
    sum_slots(machine, rows, outer);
  }

 private:
  struct Bound {
    const PackedMatrix* weight;
    const float* bias;
  };

  static std::vector<Bound> bind(const std::vector<Projection>& projections, bool gated, WeightStore& weights) {
    std::vector<Bound> bound;
    bound.reserve(projections.size());
    for (const Projection& projection : projections) {
      const PackedMatrix* weight = &weights.matrix(projection.weight, gated);
      bound.push_back({weight, weights.vector(projection.bias, weight)});
    }
    return bound;
  }

  /// That of all the experts' first products.
  const CodeLayout* layout() const { return gate_up_.front().weight->integer_layout(); }
  int width() const { return gate_up_.front().weight->depth; }
  int inner() const { return down_.front().weight->depth; }
  std::ptrdiff_t outer_stride() const { return stride_for(std::max(width(), down_.front().weight->outputs)); }

  void route(Machine& machine, int rows) {
    constexpr int kGrain = 16;
    const std::size_t slots = router_.slots();
    slots_.resize(rows * slots);
    machine.pool.run(rows, kGrain, [&](Share share) {
      router_.route(machine.kernels, machine.values[logits_].from_row(share.begin),
                    std::span(slots_).subspan(share.begin * slots, (share.end - share.begin) * slots));
    });

    // A counting sort, which moves each expert's end back to its start.
    starts_.assign(down_.size() + 1, 0);
    for (const Slot& slot : slots_) ++starts_[slot.expert];
    std::partial_sum(starts_.begin(), starts_.end(), starts_.begin());
    places_.resize(slots_.size());
    for (std::size_t i = slots_.size(); i-- > 0;) places_[i] = --starts_[slots_[i].expert];
  }

  /// Puts each token's input in its slots' places, in the form that their experts read.
  void gather(Machine& machine, int rows, MatrixView floats, const QuantisedRows& quantised) const {
    const int slots = router_.slots();
    machine.pool.run(rows, row_grain(width() * slots), [&](Share share) {
      for (int row = share.begin; row < share.end; ++row) {
        const std::span<const float> input(machine.values[input_].row(row), width());
        const int* places = &places_[static_cast<std::size_t>(row) * slots];
        if (layout() == nullptr) {
          for (int i = 0; i < slots; ++i) std::ranges::copy(input, floats.row(places[i]));
          continue;
        }
        const QuantisedRows first = quantised.from_row(places[0]);
        machine.kernels.quantise(input, *layout(), first);
        for (int i = 1; i < slots; ++i) first.copy_row(quantised.from_row(places[i]));
      }
    });
  }

  /// Runs each expert on its own rows of `all`.
  void multiply(Machine& machine, const std::vector<Bound>& experts, const LinearTask& all) {
    for (std::size_t expert = 0; expert < experts.size(); ++expert) {
      const int first = starts_[expert];
      if (first == starts_[expert + 1]) continue;
      LinearTask task = all;
      task.weight = experts[expert].weight;
      task.bias = experts[expert].bias;
      task.input = all.input.from_row(first);
      task.quantised_input = all.quantised_input.from_row(first);
      task.output = all.output.from_row(first);
      task.rows = starts_[expert + 1] - first;
      products_.add(task);
    }
    products_.run(machine);
  }

  void sum_slots(Machine& machine, const RowRange& rows, MatrixView results) const {
    const int slots = router_.slots();
    for_each_row(machine, rows, [&](int row, float* output) {
      ElementwiseTask task{.output = output, .width = rows.width};
      for (int i = row * slots; i < (row + 1) * slots; ++i) {
        task.input = results.row(places_[i]);
        task.scale = slots_[i].weight;
        machine.kernels.elementwise(task);
        task.addend = output;
      }
      task.input = output;
      task.scale = scale_;
      task.addend = row_of(machine, addend_, row);
      machine.kernels.elementwise(task);
    });
  }

  ValueId input_;
  ValueId logits_;
  std::optional<ValueId> addend_;
  float scale_;
  Gating gating_;
  Router router_;
  std::vector<Bound> gate_up_;
  std::vector<Bound> down_;

  /// For the running step: each token's slots, their places, and each expert's first place and then the end.
  std::vector<Slot> slots_;
  std::vector<int> places_;
  std::vector<int> starts_;
  Products products_;
};

}  // namespace

std::unique_ptr<Stage> make_stage(const fused::Experts& experts, WeightStore& weights) {
  return std::make_unique<Experts>(experts, weights);
}

}  // namespace unspool::cpu
