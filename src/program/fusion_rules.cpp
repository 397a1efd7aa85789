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

RowOrder rows_in_order(std::int64_t rows) {
  RowOrder order(rows);
  std::iota(order.begin(), order.end(), 0);
  return order;
}

/// Makes the rotary pairs adjacent in the first `heads` heads of `order`.
RowOrder with_adjacent_pairs(RowOrder order, std::int64_t heads, const op::Rotary* rotary) {
  if (rotary != nullptr && rotary->pairing == op::Rotary::Pairing::kHalves) {
    for (std::int64_t head = 0; head < heads; ++head) {
      interleave(order, head * rotary->head_size, std::ssize(rotary->rotation.frequencies));
    }
  }
  return order;
}

bool normalise_alike(const op::Norm* query, const op::Norm* key, int head_size) {
  if (query == nullptr || key == nullptr) return query == key;
  const auto is_rms_of_a_head = [&](const op::Norm& norm) {
    return norm.kind == op::Norm::Kind::kRms && !norm.bias && norm.gain.rows() == head_size;
  };
  return is_rms_of_a_head(*query) && is_rms_of_a_head(*key) && query->epsilon == key->epsilon;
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

fused::CacheSource FusionRules::source_cache_for(ValueId value) const {
  const auto& attention = std::get<op::Attention>(program_.operations[value]);
  const auto& keys = std::get<op::Linear>(program_.operations[attention.key]);
  const auto& values = std::get<op::Linear>(program_.operations[attention.value]);
  const Projection merged = merge({&keys, &values}, rows_in_order(2 * keys.weight.rows()));
  return {keys.input, merged.weight, merged.bias, attention.shape};
}

template <class Op>
const Op* FusionRules::sole(ValueId value) const {
  return readers_[value] == 1 ? std::get_if<Op>(&program_.operations[value]) : nullptr;
}

FusionRules::Heads FusionRules::heads_of(ValueId value) const {
  const auto* rotary = sole<op::Rotary>(value);
  if (rotary != nullptr) value = rotary->input;
  const auto* norm = sole<op::Norm>(value);
  if (norm != nullptr) value = norm->input;
  return {sole<op::Linear>(value), norm, rotary};
}

std::optional<fused::Stage> FusionRules::match(const op::Embed& embed) {
  if (embed.index != op::Embed::Index::kToken) return std::nullopt;
  return fused::Embed{.tokens = embed.table, .scale = embed.scale};
}

/// A norm of each head exists only inside a self-attention.
std::optional<fused::Stage> FusionRules::match(const op::Norm& norm) const {
  if (norm.gain.rows() != program_.values[norm.input].width) return std::nullopt;
  return norm;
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
        positions->index == op::Embed::Index::kPosition && positions->scale == 1) {
      return fused::Embed{tokens->table, positions->table, tokens->scale};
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

std::optional<fused::Stage> FusionRules::match(const op::Attention& attention) const {
  const bool is_cross = program_.values[attention.query].rows != program_.values[attention.key].rows;
  return is_cross ? match_cross_attention(attention) : match_self_attention(attention);
}

/// attention(rotary(norm(linear(x))), rotary(norm(linear(x))), linear(x)), with both rotations or neither, and both
/// norms or neither
std::optional<fused::Stage> FusionRules::match_self_attention(const op::Attention& attention) const {
  const AttentionShape& shape = attention.shape;
  const Heads query = heads_of(attention.query);
  const Heads key = heads_of(attention.key);
  const auto* value = sole<op::Linear>(attention.value);
  if (query.linear == nullptr || key.linear == nullptr || value == nullptr || query.linear->input != value->input ||
      key.linear->input != value->input || !rotate_alike(query.rotary, key.rotary, shape.head_size) ||
      !normalise_alike(query.norm, key.norm, shape.head_size)) {
    return std::nullopt;
  }
  const std::int64_t rotated_heads = shape.heads + shape.kv_heads;
  const RowOrder rows = rows_in_order((rotated_heads + shape.kv_heads) * shape.head_size);
  const Projection merged =
      merge({query.linear, key.linear, value}, with_adjacent_pairs(rows, rotated_heads, key.rotary));

  fused::SelfAttention stage{value->input, merged.weight, merged.bias, shape};
  stage.locality = attention.locality;
  if (key.rotary != nullptr) stage.rotation = key.rotary->rotation;
  if (query.norm != nullptr && key.norm != nullptr) {
    const RowOrder head = with_adjacent_pairs(rows_in_order(shape.head_size), 1, key.rotary);
    stage.head_norms = {query.norm->gain.gather_rows(head), key.norm->gain.gather_rows(head), key.norm->epsilon};
  }
  return stage;
}

/// attention(linear(x), linear(source), linear(source))
std::optional<fused::Stage> FusionRules::match_cross_attention(const op::Attention& attention) const {
  const auto* query = sole<op::Linear>(attention.query);
  const auto* key = sole<op::Linear>(attention.key);
  const auto* value = sole<op::Linear>(attention.value);
  if (query == nullptr || key == nullptr || value == nullptr || key->input != value->input) return std::nullopt;
  return fused::CrossAttention{query->input, query->weight, query->bias, attention.shape};
}

}  // namespace unspool
