#include "program/plan.h"

#include <utility>

#include "program/fusion_rules.h"
#include "program/operands.h"

namespace unspool {
namespace {

/// For each of the program's values, the stage that makes it. None for a value that is dead, or inside a stage.
using StageTable = std::vector<std::optional<fused::Stage>>;

StageTable find_stages(const Program& program) {
  const FusionRules rules(program);
  StageTable stages(program.operations.size());
  std::vector<bool> needed(stages.size());
  for (auto value = static_cast<ValueId>(stages.size()) - 1; value >= 0; --value) {
    if (!needed[value] && value != std::ssize(stages) - 1) continue;
    const fused::Stage& stage = stages[value].emplace(rules.stage_for(value));
    for_each_operand(stage, [&](ValueId input) { needed[input] = true; });
  }
  return stages;
}

class PlanWriter {
 public:
  explicit PlanWriter(const Program& program)
      : program_(program), pending_(find_stages(program)), new_ids_(pending_.size()) {}

  /// Stages keep the program's order, except that a Norm waits for its first reader, which may then absorb it.
  Plan write() && {
    for (ValueId value = 0; value < std::ssize(pending_); ++value) {
      const bool is_last = value == std::ssize(pending_) - 1;
      if (is_last || !std::holds_alternative<op::Norm>(program_.operations[value])) emit(value);
    }
    return std::move(plan_);
  }

 private:
  void emit(ValueId value) {
    std::optional<fused::Stage> stage = std::exchange(pending_[value], std::nullopt);
    if (!stage) return;
    // The addend comes first, so that a Norm of the main input is the one that ends up adjacent.
    const std::vector<ValueId> inputs = fused::inputs_of(*stage);
    for (std::size_t i = inputs.size(); i-- > 0;) emit(inputs[i]);
    for_each_operand(*stage, [&](ValueId& input) { input = new_ids_[input]; });
    new_ids_[value] = static_cast<ValueId>(plan_.stages.size());
    plan_.stages.push_back(*std::move(stage));
    plan_.values.push_back(program_.values[value]);
  }

  const Program& program_;
  StageTable pending_;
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
