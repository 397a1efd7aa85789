#include "program/parts.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "program/operands.h"

namespace unspool {
namespace {

template <class AnyOperation, class Visitor>
void for_each_need(AnyOperation& operation, const Visitor& visit) {
  for_each_operand(operation, visit);
  if (auto* shared = std::get_if<op::SharedAttention>(&operation)) visit(shared->owner);
}

bool starts_layer(const Operation& operation) {
  return std::holds_alternative<op::Attention>(operation) || std::holds_alternative<op::SharedAttention>(operation) ||
         std::holds_alternative<op::LatentAttention>(operation) || std::holds_alternative<op::DeltaNet>(operation);
}

/// Makes a program from another's operations, whose values get new numbers.
class Rewriter {
 public:
  explicit Rewriter(const Program& from) : from_(from), new_ids_(from.operations.size()) {}

  ValueId append(Operation operation, ValueShape shape) {
    operations_.push_back(std::move(operation));
    values_.push_back(shape);
    return static_cast<ValueId>(values_.size()) - 1;
  }

  Operation renumbered(ValueId value) const {
    Operation operation = from_.operations[value];
    for_each_need(operation, [&](ValueId& operand) { operand = new_ids_[operand]; });
    return operation;
  }

  void copy(ValueId value) { replace(value, append(renumbered(value), from_.values[value])); }
  void replace(ValueId value, ValueId made) { new_ids_[value] = made; }

  Program finish(Outputs outputs) && {
    for (std::optional<ValueId>* named : {&outputs.hidden, &outputs.logits, &outputs.pooled}) {
      if (*named) *named = new_ids_[**named];
    }
    for (ValueId& value : outputs.exported) value = new_ids_[value];
    return {.operations = std::move(operations_),
            .values = std::move(values_),
            .outputs = std::move(outputs),
            .max_context = from_.max_context,
            .usual_context = from_.usual_context,
            .short_context = from_.short_context,
            .stored_type = from_.stored_type,
            .fits_f16 = from_.fits_f16,
            .part_vocabulary = from_.part_vocabulary};
  }

 private:
  const Program& from_;
  std::vector<ValueId> new_ids_;
  std::vector<Operation> operations_;
  std::vector<ValueShape> values_;
};

/// Returns the sum of the routed experts and the shared one.
ValueId move_to_host(op::Experts routed, ValueShape shape, Rewriter& to) {
  routed.in_host = true;
  const Routing::Shared kind = std::exchange(routed.routing.shared, Routing::Shared::kNone);
  if (kind == Routing::Shared::kNone) return to.append(std::move(routed), shape);

  // As a layer's only expert it weighs the sigmoid of its logit, or a softmax of 1.
  const bool is_gated = kind == Routing::Shared::kGated;
  const int count = routed.routing.experts;
  op::Experts shared{.input = routed.input,
                     .logits = to.append(op::Slice{routed.logits, is_gated ? count : 0, 1}, {Rows::kTokens, 1}),
                     .routing = {.experts = 1,
                                 .chosen = 1,
                                 .scores = is_gated ? Routing::Scores::kSigmoid : Routing::Scores::kSoftmax,
                                 .renormalise = !is_gated},
                     .gating = routed.gating,
                     .experts = {routed.experts.back()}};
  routed.experts.pop_back();
  if (is_gated) routed.logits = to.append(op::Slice{routed.logits, 0, count}, {Rows::kTokens, count});
  const ValueId first = to.append(std::move(routed), shape);
  return to.append(op::Add{first, to.append(std::move(shared), shape)}, shape);
}

}  // namespace

LayerCuts::LayerCuts(const Program& program) : program_(program), last_uses_(program.operations.size(), -1) {
  const auto count = static_cast<ValueId>(last_uses_.size());
  last_uses_.back() = count;
  for (const ValueId value : program.outputs.exported) last_uses_[value] = count;
  // Keys lie in one part's KV cache, and picked rows are the last part's.
  std::vector<bool> is_barred(count, program.has_encoder() || program.input_width() > 0);
  for (ValueId value = count - 1; value >= 0; --value) {
    if (last_uses_[value] < 0) continue;
    const Operation& operation = program.operations[value];
    for_each_need(operation, [&](ValueId input) { last_uses_[input] = std::max(last_uses_[input], value); });
    const auto bar = [&](ValueId after, ValueId last) {
      std::fill(is_barred.begin() + after + 1, is_barred.begin() + last + 1, true);
    };
    if (const auto* shared = std::get_if<op::SharedAttention>(&operation)) bar(shared->owner, value);
    if (program.values[value].rows != Rows::kTokens) bar(value, count - 1);
  }

  ValueId best = 0;
  int least_width = std::numeric_limits<int>::max();
  for (ValueId value = 1; value < count; ++value) {
    int width = 0;
    for (const ValueId each : crossing(value)) width += program.values[each].width;
    // The narrowest is the residual stream, and the latest of those follows the feed-forward block.
    if (!is_barred[value] && width <= least_width) {
      best = value;
      least_width = width;
    }
    if (!starts_layer(program.operations[value]) || last_uses_[value] < 0) continue;
    starts_.push_back(std::exchange(best, 0));
    least_width = std::numeric_limits<int>::max();
  }
}

std::vector<ValueId> LayerCuts::crossing(ValueId operation) const {
  std::vector<ValueId> values;
  for (ValueId value = 0; value < operation; ++value) {
    if (last_uses_[value] >= operation) values.push_back(value);
  }
  return values;
}

Program LayerCuts::part(int first, int end) const {
  const bool is_last = end == layers();
  const ValueId from = first == kStart ? 0 : starts_[first];
  const ValueId to = is_last ? static_cast<ValueId>(last_uses_.size()) : starts_[end];
  Rewriter rewriter(program_);
  int column = 0;
  for (const ValueId value : crossing(from)) {
    const ValueShape shape = program_.values[value];
    rewriter.replace(value,
                     rewriter.append(op::Input{std::exchange(column, column + shape.width), shape.width}, shape));
  }
  for (ValueId value = from; value < to; ++value) {
    if (last_uses_[value] >= 0) rewriter.copy(value);
  }
  Program part = std::move(rewriter).finish(is_last ? program_.outputs : Outputs{.exported = crossing(to)});
  if (!is_last) part.part_vocabulary = program_.vocabulary();
  return part;
}

int count_expert_layers(const Program& program) {
  return static_cast<int>(std::ranges::count_if(
      program.operations, [](const Operation& operation) { return std::holds_alternative<op::Experts>(operation); }));
}

Program with_host_experts(const Program& program, int layers) {
  Rewriter rewriter(program);
  for (ValueId value = 0; value < std::ssize(program.operations); ++value) {
    if (layers > 0 && std::holds_alternative<op::Experts>(program.operations[value])) {
      --layers;
      rewriter.replace(
          value, move_to_host(std::get<op::Experts>(rewriter.renumbered(value)), program.values[value], rewriter));
    } else {
      rewriter.copy(value);
    }
  }
  return std::move(rewriter).finish(program.outputs);
}

bool has_host_experts(const Program& program) {
  return std::ranges::any_of(program.operations, [](const Operation& operation) {
    const auto* experts = std::get_if<op::Experts>(&operation);
    return experts != nullptr && experts->in_host;
  });
}

}  // namespace unspool
