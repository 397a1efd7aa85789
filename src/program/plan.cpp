#include "program/plan.h"

#include <deque>
#include <utility>

#include "program/fusion_rules.h"
#include "program/operands.h"

namespace unspool {
namespace {

class PlanWriter {
 public:
  explicit PlanWriter(const Program& program)
      : program_(program), pending_(program.operations.size()), new_ids_(pending_.size()) {
    find_stages();
    number_layers();
  }

  Plan write() && {
    emit_in_order([](Rows rows) { return rows == Rows::kSource; });
    for (fused::CacheSource& cache : source_caches_) append(std::move(cache), {Rows::kSource, 0});
    emit_in_order([](Rows rows) { return rows != Rows::kSource; });
    return std::move(plan_);
  }

 private:
  /// Works back from the logits, so that a dead value, or one inside a stage, gets no stage.
  void find_stages() {
    const FusionRules rules(program_);
    std::vector<bool> needed(pending_.size());
    for (auto value = static_cast<ValueId>(pending_.size()) - 1; value >= 0; --value) {
      if (!needed[value] && value != std::ssize(pending_) - 1) continue;
      const fused::Stage& stage = pending_[value].emplace(rules.stage_for(value));
      for_each_operand(stage, [&](ValueId input) { needed[input] = true; });
      if (std::holds_alternative<fused::CrossAttention>(stage)) {
        source_caches_.push_front(rules.source_cache_for(value));
        needed[source_caches_.front().input] = true;
      }
    }
  }

  void number_layers() {
    int self_layers = 0;
    int cross_layers = 0;
    for (std::size_t value = 0; value < pending_.size(); ++value) {
      std::optional<fused::Stage>& stage = pending_[value];
      if (!stage || program_.values[value].rows == Rows::kSource) continue;
      if (auto* self = std::get_if<fused::SelfAttention>(&*stage)) self->layer = self_layers++;
      if (auto* cross = std::get_if<fused::CrossAttention>(&*stage)) {
        source_caches_[cross_layers].layer = cross_layers;
        cross->layer = cross_layers++;
      }
    }
  }

  /// Stages keep the program's order, except that a Norm waits for its first reader, which may then absorb it.
  void emit_in_order(bool (*wanted)(Rows)) {
    for (ValueId value = 0; value < std::ssize(pending_); ++value) {
      const bool waits =
          std::holds_alternative<op::Norm>(program_.operations[value]) && value != std::ssize(pending_) - 1;
      if (!waits && wanted(program_.values[value].rows)) emit(value);
    }
  }

  void emit(ValueId value) {
    if (std::optional<fused::Stage> stage = std::exchange(pending_[value], std::nullopt)) {
      new_ids_[value] = append(*std::move(stage), program_.values[value]);
    }
  }

  ValueId append(fused::Stage stage, ValueShape shape) {
    // The addend comes first, so that a Norm of the main input is the one that ends up adjacent.
    const std::vector<ValueId> inputs = fused::inputs_of(stage);
    for (std::size_t i = inputs.size(); i-- > 0;) emit(inputs[i]);
    for_each_operand(stage, [&](ValueId& input) { input = new_ids_[input]; });
    plan_.stages.push_back(std::move(stage));
    plan_.values.push_back(shape);
    return static_cast<ValueId>(plan_.stages.size()) - 1;
  }

  const Program& program_;
  /// For each of the program's values, the stage that makes it, until that is in the plan.
  std::vector<std::optional<fused::Stage>> pending_;
  /// One for each CrossAttention, in order.
  std::deque<fused::CacheSource> source_caches_;
  std::vector<ValueId> new_ids_;
  Plan plan_;
};

}  // namespace

std::vector<ValueId> fused::inputs_of(const Stage& stage) {
  std::vector<ValueId> inputs;
  for_each_operand(stage, [&](ValueId input) { inputs.push_back(input); });
  return inputs;
}

Plan fuse(const Program& program) { return PlanWriter(program).write(); }

}  // namespace unspool
