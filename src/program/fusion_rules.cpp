#include "program/fusion_rules.h"

#include <algorithm>
#include <array>
#include <numeric>
#include <utility>

#include "base/fail.h"
#include "program/builder.h"
#include "program/operands.h"

namespace unspool {
namespace {

constexpr std::array kOperationNames = {"embed",    "norm",   "linear",    "activate", "add",
                                        "multiply", "rotary", "attention", "pick_rows"};
static_assert(kOperationNames.size() == std::variant_size_v<Operation>);

using RowOrder = std::vector<std::int64_t>;

Weight bias_or_zeros(const op::Linear& linear) {
  if (linear.bias) return *linear.bias;
  const std::int64_t outputs = linear.weight.rows();
  return Weight::from_values({"zeros", linear.weight.type(), outputs, 1}, std::vector<float>(outputs));
}

/// One projection with the outputs of all the parts, in the given order.
Projection merge(std::initializer_list<const op::Linear*> parts, const RowOrder& order) {
  const bool has_bias = std::ranges::any_of(parts, [](const op::Linear* part) { return part->bias.has_value(); });
  std::vector<Weight> weights;
  std::vector<Weight> biases;
  for (const op::Linear* part : parts) {
    weights.push_back(part->weight);
    if (has_bias) biases.push_back(bias_or_zeros(*part));
  }
  Projection merged{Weight::concatenate(weights).gather_rows(order)};
  if (has_bias) merged.bias = Weight::concatenate(biases).gather_rows(order);
  return merged;
}

/// Puts row `first + i` beside row `first + pairs + i`.
void interleave(RowOrder& order, std::int64_t first, std::int64_t pairs) {
  for (std::int64_t i = 0; i < pairs; ++i) {
    order[first + 2 * i] = first + i;
    order[first + 2 * i + 1] = first + pairs + i;
  }
}

RowOrder attention_row_order(const AttentionShape& shape, const op::Rotary* rotary) {
  const std::int64_t rotated_heads = shape.heads + shape.kv_heads;
  RowOrder order((rotated_heads + shape.kv_heads) * shape.head_size);
  std::iota(order.begin(), order.end(), 0);
  if (rotary != nullptr && rotary->pairing == op::Rotary::Pairing::kHalves) {
    for (std::int64_t head = 0; head < rotated_heads; ++head) {
      interleave(order, head * shape.head_size, std::ssize(rotary->rotation.frequencies));
    }
  }
  return order;
}

bool rotate_alike(const op::Rotary* query, const op::Rotary* key, int head_size) {
  if (query == nullptr || key == nullptr) return query == key;
  return query->head_size == head_size && key->head_size == head_size && query->pairing == key->pairing &&
         query->rotation == key->rotation;
}

}  // namespace

FusionRules::FusionRules(const Program& program) : program_(program), readers_(program.operations.size()) {
  for (const Operation& operation : program.operations) {
    for_each_operand(operation, [&](ValueId value) { ++readers_.at(value); });
  }
}

fused::Stage FusionRules::stage_for(ValueId value) const {
  const Operation& operation = program_.operations[value];
  std::optional<fused::Stage> stage = std::visit([&](const auto& op) { return this->match(op); }, operation);
  if (!stage) fail("no fusion rule covers operation {} ({})", value, kOperationNames.at(operation.index()));
  return *std::move(stage);
}

template <class Op>
const Op* FusionRules::sole(ValueId value) const {
  return readers_[value] == 1 ? std::get_if<Op>(&program_.operations[value]) : nullptr;
}

FusionRules::Heads FusionRules::heads_of(ValueId value) const {
  const auto* rotary = sole<op::Rotary>(value);
  return {sole<op::Linear>(rotary != nullptr ? rotary->input : value), rotary};
}

std::optional<fused::Stage> FusionRules::match(const op::Embed& embed) {
  if (embed.index != op::Embed::Index::kToken) return std::nullopt;
  return fused::Embed{embed.table};
}

std::optional<fused::Stage> FusionRules::match(const op::Linear& linear) {
  return fused::Linear{linear.input, linear.weight, linear.bias};
}

/// activate(linear)
std::optional<fused::Stage> FusionRules::match(const op::Activate& activate) const {
  const auto* linear = sole<op::Linear>(activate.input);
  if (linear == nullptr) return std::nullopt;
  return fused::Linear{linear->input, linear->weight, linear->bias, activate.function};
}

/// add(linear, anything), and add(embed tokens, embed positions)
std::optional<fused::Stage> FusionRules::match(const op::Add& add) const {
  for (const auto& [first, second] : {std::pair(add.left, add.right), std::pair(add.right, add.left)}) {
    if (const auto* linear = sole<op::Linear>(first)) {
      return fused::Linear{.input = linear->input, .weight = linear->weight, .bias = linear->bias, .addend = second};
    }
    const auto* tokens = sole<op::Embed>(first);
    const auto* positions = sole<op::Embed>(second);
    if (tokens != nullptr && tokens->index == op::Embed::Index::kToken && positions != nullptr &&
        positions->index == op::Embed::Index::kPosition) {
      return fused::Embed{tokens->table, positions->table};
    }
  }
  return std::nullopt;
}

/// multiply(activate(linear(x)), linear(x))
std::optional<fused::Stage> FusionRules::match(const op::Multiply& multiply) const {
  for (const auto& [first, second] :
       {std::pair(multiply.left, multiply.right), std::pair(multiply.right, multiply.left)}) {
    const auto* activate = sole<op::Activate>(first);
    const auto* gate = activate != nullptr ? sole<op::Linear>(activate->input) : nullptr;
    const auto* up = sole<op::Linear>(second);
    if (gate == nullptr || up == nullptr || gate->input != up->input) continue;

    RowOrder order(2 * up->weight.rows());
    interleave(order, 0, up->weight.rows());
    const Projection merged = merge({gate, up}, order);
    return fused::Linear{up->input, merged.weight, merged.bias, activate->function, /*gated=*/true};
  }
  return std::nullopt;
}

/// attention(rotary(linear(x)), rotary(linear(x)), linear(x)), with both rotations or neither
std::optional<fused::Stage> FusionRules::match(const op::Attention& attention) const {
  const Heads query = heads_of(attention.query);
  const Heads key = heads_of(attention.key);
  const auto* value = sole<op::Linear>(attention.value);
  if (query.linear == nullptr || key.linear == nullptr || value == nullptr || query.linear->input != value->input ||
      key.linear->input != value->input || !rotate_alike(query.rotary, key.rotary, attention.shape.head_size)) {
    return std::nullopt;
  }
  const Projection merged = merge({query.linear, key.linear, value}, attention_row_order(attention.shape, key.rotary));
  return fused::SelfAttention{value->input, merged.weight, merged.bias, attention.shape,
                              key.rotary != nullptr ? key.rotary->rotation : Rotation{}};
}

}  // namespace unspool
