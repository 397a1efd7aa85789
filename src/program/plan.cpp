#include "program/plan.h"

#include <algorithm>
#include <utility>

#include "program/fusion_rules.h"
#include "program/operands.h"

namespace unspool {
namespace {

/// Sets a stage's layer, if it has one.
void set_layer(fused::Stage& stage, int layer) {
  std::visit(
      [&](auto& each) {
        if constexpr (requires { each.layer; }) each.layer = layer;
      },
      stage);
}

class PlanWriter {
 public:
  explicit PlanWriter(const Program& program)
      : program_(program), pending_(program.operations.size()), writers_(pending_.size()), new_ids_(pending_.size()) {
    find_stages();
    number_layers();
  }

  Plan write() && {
    emit_in_order([](Rows rows) { return rows == Rows::kSource; });
    for (ValueId value = 0; value < count(); ++value)
      emit_writer(value, [](Rows rows) { return rows == Rows::kSource; });
    emit_in_order([](Rows rows) { return rows != Rows::kSource; });
    return std::move(plan_);
  }

 private:
  int count() const { return static_cast<int>(pending_.size()); }

  template <class Op>
  const Op* operation(ValueId value) const {
    return std::get_if<Op>(&program_.operations[value]);
  }

  /// Works back from the output, so that a dead value, or one inside a stage, gets no stage.
  void find_stages() {
    const FusionRules rules(program_);
    std::vector<bool> needed(pending_.size());
    needed.back() = !program_.only_exports();
    const auto need = [&](ValueId input) { needed[input] = true; };
    std::ranges::for_each(program_.outputs.exported, need);
    for (ValueId value = count() - 1; value >= 0; --value) {
      if (!needed[value]) continue;
      const fused::Stage& stage = pending_[value].emplace(rules.stage_for(value));
      for_each_operand(stage, need);
      if (const auto* shared = operation<op::SharedAttention>(value)) need(shared->owner);
      std::optional<fused::Stage>& writer = writers_[value] = rules.cache_writer_for(value, stage);
      if (writer) for_each_operand(*writer, need);
    }
  }

  void number_layers() {
    int cross_layers = 0;
    int delta_nets = 0;
    std::vector<int> layers(pending_.size());
    const bool is_pooled = program_.outputs.pooled.has_value();
    // A whole text needs a layer's keys no longer than that layer runs, unless a later one reads them too.
    const bool reuses_layers = is_pooled && std::ranges::none_of(program_.operations, [](const Operation& each) {
                                 return std::holds_alternative<op::SharedAttention>(each);
                               });
    const auto add_layer = [&](const CacheLayer& layer) {
      const auto same = std::ranges::find(plan_.cache_layers, layer);
      if (reuses_layers && same != plan_.cache_layers.end()) return static_cast<int>(same - plan_.cache_layers.begin());
      plan_.cache_layers.push_back(layer);
      return static_cast<int>(plan_.cache_layers.size()) - 1;
    };
    for (ValueId value = 0; value < count(); ++value) {
      std::optional<fused::Stage>& stage = pending_[value];
      if (!stage || (program_.values[value].rows == Rows::kSource && !is_pooled)) continue;
      int& layer = layers[value];
      if (const auto* attention = operation<op::Attention>(value)) {
        const AttentionShape& shape = attention->shape;
        layer = program_.values[attention->key].rows != program_.values[value].rows
                    ? cross_layers++
                    : add_layer({shape.kv_heads, shape.head_size, attention->locality.window});
      } else if (const auto* latent = operation<op::LatentAttention>(value)) {
        const int size = program_.values[latent->latent].width;
        layer = add_layer({1, size + program_.values[latent->rotated_key].width, 0, size});
      } else if (const auto* shared = operation<op::SharedAttention>(value)) {
        layer = layers[shared->owner];
      } else if (operation<op::DeltaNet>(value) != nullptr) {
        layer = delta_nets++;
      }
      set_layer(*stage, layer);
      if (std::optional<fused::Stage>& writer = writers_[value]) set_layer(*writer, layer);
    }
  }

  /// Stages keep the program's order, except that a Norm waits for its first reader, which may then absorb it.
  void emit_in_order(bool (*wanted)(Rows)) {
    for (ValueId value = 0; value < count(); ++value) {
      const bool waits = operation<op::Norm>(value) != nullptr && value != count() - 1;
      if (!wanted(program_.values[value].rows)) continue;
      if (!waits) emit(value);
      emit_exports(value);
    }
  }

  void emit_exports(ValueId value) {
    int column = 0;
    for (const ValueId exported : program_.outputs.exported) {
      if (exported == value) append(fused::Export{value, column}, {Rows::kTokens, 0});
      column += program_.values[exported].width;
    }
  }

  void emit(ValueId value) {
    if (std::optional<fused::Stage> stage = std::exchange(pending_[value], std::nullopt)) {
      emit_writer(value, [](Rows /*rows*/) { return true; });
      new_ids_[value] = append(*std::move(stage), program_.values[value]);
    }
  }

  void emit_writer(ValueId value, bool (*wanted)(Rows)) {
    std::optional<fused::Stage>& writer = writers_[value];
    if (!writer) return;
    const Rows rows = program_.values[fused::inputs_of(*writer).front()].rows;
    if (!wanted(rows)) return;
    append(*std::exchange(writer, std::nullopt), {rows, 0});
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
  /// In the same way, the stage that fills the KV cache for an attention that does not do so itself.
  std::vector<std::optional<fused::Stage>> writers_;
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
