#include "program/fusion_rules.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "program/operands.h"

namespace unspool {
namespace {

using RowOrder = std::vector<std::int64_t>;

template <class Part>
Weight bias_or_zeros(const Part& linear) {
  if (linear.bias) return *linear.bias;
  const std::int64_t outputs = linear.weight.rows();
  return Weight::from_values({"zeros", linear.weight.type(), outputs, 1}, std::vector<float>(outputs));
}

/// One projection with the outputs of all the parts, in the given order.
template <class Part>
Projection merge(std::initializer_list<const Part*> parts, const RowOrder& order) {
  const bool has_bias = std::ranges::any_of(parts, [](const Part* part) { return part->bias.has_value(); });
  std::vector<Weight> weights;
  std::vector<Weight> biases;
  for (const Part* part : parts) {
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

/// Whether back ends take the parts as one weight, in which each part's rows stay together.
bool can_be_joined(std::initializer_list<const op::Linear*> parts) {
  const auto all = [&](const auto& holds) { return std::ranges::all_of(parts, holds); };
  return all([&](const op::Linear* part) { return part->weight.format() == (*parts.begin())->weight.format(); }) ||
         all([](const op::Linear* part) { return part->weight.rows() % fused::kPartRows == 0; });
}

/// Widens weights to floats unless they all have one format.
void unify(const std::vector<Weight*>& weights) {
  const auto differs = [&](const Weight* weight) { return weight->format() != weights.front()->format(); };
  if (std::ranges::none_of(weights, differs)) return;
  for (Weight* weight : weights) *weight = weight->widened();
}

template <class Part>
Projection merge_gated(const Part& gate, const Part& up) {
  RowOrder order(2 * up.weight.rows());
  interleave(order, 0, up.weight.rows());
  return merge({&gate, &up}, order);
}

bool suits_a_product(Activation function) { return function != Activation::kSigmoid && function != Activation::kTanh; }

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
    if (const auto* shared = std::get_if<op::SharedAttention>(&operation)) {
      owners_.push_back(&std::get<op::Attention>(program.operations[shared->owner]));
    }
  }
  for (const ValueId value : program.outputs.exported) ++readers_.at(value);
}

fused::Stage FusionRules::stage_for(ValueId value) const {
  return std::visit([&](const auto& op) { return this->match(op); }, program_.operations[value]);
}

template <class Op>
const Op* FusionRules::sole(ValueId value) const {
  return readers_[value] == 1 ? std::get_if<Op>(&program_.operations[value]) : nullptr;
}

std::optional<fused::Stage> FusionRules::cache_writer_for(ValueId value, const fused::Stage& stage) const {
  const auto* attention = std::get_if<op::Attention>(&program_.operations[value]);
  if (attention == nullptr || std::holds_alternative<fused::SelfAttention>(stage)) return std::nullopt;
  if (!std::holds_alternative<fused::CrossAttention>(stage)) {
    return fused::CacheHeads{attention->key, attention->value, attention->shape};
  }
  const auto& keys = std::get<op::Linear>(program_.operations[attention->key]);
  const auto& values = std::get<op::Linear>(program_.operations[attention->value]);
  const Projection merged = merge({&keys, &values}, rows_in_order(2 * keys.weight.rows()));
  return fused::CacheSource{keys.input, merged.weight, merged.bias, attention->shape};
}

FusionRules::Heads FusionRules::heads_of(ValueId value) const {
  const auto* rotary = sole<op::Rotary>(value);
  if (rotary != nullptr) value = rotary->input;
  const auto* norm = sole<op::Norm>(value);
  if (norm != nullptr) value = norm->input;
  return {sole<op::Linear>(value), norm, rotary};
}

bool FusionRules::is_of_whole_rows(const op::Norm& norm) const {
  return norm.gain.rows() == program_.values[norm.input].width;
}

fused::Stage FusionRules::match(const op::Embed& embed) {
  return fused::Embed{.tokens = embed.table, .scale = embed.scale, .index = embed.index};
}

fused::Stage FusionRules::match(const op::Linear& linear) {
  return fused::Linear{linear.input, linear.weight, linear.bias};
}

fused::Stage FusionRules::match(const op::Slice& slice) {
  return fused::Elementwise{
      .input = slice.input, .first_column = slice.first, .columns = slice.columns, .factors = slice.factors};
}

fused::Stage FusionRules::match(const op::Experts& experts, float scale, std::optional<ValueId> addend) {
  fused::Experts stage{experts.input, experts.logits, experts.routing, experts.gating, {}, {}, addend, scale};
  stage.in_host = experts.in_host;
  auto all = experts.experts;
  std::vector<Weight*> first_weights;
  std::vector<Weight*> second_weights;
  for (auto& [gate, up, down] : all) {
    first_weights.insert(first_weights.end(), {&gate.weight, &up.weight});
    second_weights.push_back(&down.weight);
  }
  unify(first_weights);
  unify(second_weights);
  for (const auto& [gate, up, down] : all) {
    stage.gate_up.push_back(merge_gated(gate, up));
    stage.down.push_back(down);
  }
  return stage;
}

/// norm(add(linear, anything)), in an encoder that is pooled
fused::Stage FusionRules::match(const op::Norm& norm) const {
  if (!is_of_whole_rows(norm)) return fused::Heads{norm.input, static_cast<int>(norm.gain.rows()), norm};
  const auto* add = program_.outputs.pooled && program_.has_encoder() ? sole<op::Add>(norm.input) : nullptr;
  if (add == nullptr || sole<op::Linear>(add->left) == nullptr || norm.gain.rows() > fused::ResidualNorm::kWidest) {
    return fused::Norm{norm};
  }
  fused::ResidualNorm stage{norm, add->right};
  stage.input = add->left;
  return stage;
}

/// rotary(norm(heads))
fused::Stage FusionRules::match(const op::Rotary& rotary) const {
  const auto* norm = sole<op::Norm>(rotary.input);
  if (norm != nullptr && norm->gain.rows() == rotary.head_size) {
    return fused::Heads{norm->input, rotary.head_size, *norm, rotary};
  }
  return fused::Heads{rotary.input, rotary.head_size, std::nullopt, rotary};
}

/// activate(linear)
fused::Stage FusionRules::match(const op::Activate& activate) const {
  const auto* linear = sole<op::Linear>(activate.input);
  if (linear != nullptr && suits_a_product(activate.function)) {
    return fused::Linear{linear->input, linear->weight, linear->bias, activate.function};
  }
  return fused::Elementwise{.input = activate.input, .activation = activate.function};
}

std::optional<fused::Stage> FusionRules::match_product(ValueId value, float scale,
                                                       std::optional<ValueId> addend) const {
  // The GPU goes on while the CPU computes experts, so neither should wait for the other before their results meet.
  const auto is_in_host = [&](ValueId each) {
    const auto* experts = std::get_if<op::Experts>(&program_.operations[each]);
    return experts != nullptr && experts->in_host;
  };
  if (is_in_host(value) || (addend && is_in_host(*addend))) return std::nullopt;
  if (const auto* linear = sole<op::Linear>(value)) {
    return fused::Linear{
        .input = linear->input, .weight = linear->weight, .bias = linear->bias, .addend = addend, .scale = scale};
  }
  const auto* experts = sole<op::Experts>(value);
  if (experts == nullptr) return std::nullopt;
  return match(*experts, scale, addend);
}

std::optional<fused::Norm> FusionRules::match_added_norm(const op::Add& add) const {
  for (const auto& [first, second] : {std::pair(add.left, add.right), std::pair(add.right, add.left)}) {
    const auto* norm = sole<op::Norm>(first);
    if (norm != nullptr && is_of_whole_rows(*norm)) return fused::Norm{*norm, second};
  }
  return std::nullopt;
}

fused::Elementwise FusionRules::start_elementwise(ValueId value) const {
  const auto* slice = sole<op::Slice>(value);
  if (slice != nullptr && !slice->columns && !slice->factors) return {slice->input, slice->first};
  const auto* activate = sole<op::Activate>(value);
  if (activate == nullptr || suits_a_product(activate->function)) return {value};
  return {.input = activate->input, .activation = activate->function};
}

/// add(scale(product), anything), add(embed tokens, embed positions), and add(norm, anything)
fused::Stage FusionRules::match(const op::Add& add) const {
  for (const auto& [first, second] : {std::pair(add.left, add.right), std::pair(add.right, add.left)}) {
    const auto* scale = sole<op::Scale>(first);
    std::optional<fused::Stage> product =
        scale != nullptr ? match_product(scale->input, scale->factor, second) : match_product(first, 1, second);
    if (product) return *std::move(product);
    const auto* tokens = sole<op::Embed>(first);
    const auto* positions = sole<op::Embed>(second);
    if (tokens != nullptr && tokens->index == op::Embed::Index::kToken && positions != nullptr &&
        positions->index == op::Embed::Index::kPosition && positions->scale == 1) {
      return fused::Embed{tokens->table, positions->table, tokens->scale};
    }
  }
  if (std::optional<fused::Norm> norm = match_added_norm(add)) return *std::move(norm);
  fused::Elementwise stage = start_elementwise(add.left);
  stage.addend = add.right;
  return stage;
}

/// multiply(activate(linear(x)), linear(x))
fused::Stage FusionRules::match(const op::Multiply& multiply) const {
  fused::Elementwise plain{.input = multiply.left, .multiplier = multiply.right};
  for (const auto& [first, second] :
       {std::pair(multiply.left, multiply.right), std::pair(multiply.right, multiply.left)}) {
    const auto* activate = sole<op::Activate>(first);
    const auto* gate = activate != nullptr ? sole<op::Linear>(activate->input) : nullptr;
    const auto* up = sole<op::Linear>(second);
    if (gate != nullptr && up != nullptr && gate->input == up->input && gate->weight.format() == up->weight.format() &&
        suits_a_product(activate->function)) {
      const Projection merged = merge_gated(*gate, *up);
      return fused::Linear{up->input, merged.weight, merged.bias, activate->function, /*gated=*/true};
    }
    if (const fused::Elementwise longer = start_elementwise(first); longer.input != first) {
      plain = longer;
      plain.multiplier = second;
    }
  }
  return plain;
}

/// scale(product), and scale(add(norm, anything))
fused::Stage FusionRules::match(const op::Scale& scale) const {
  if (std::optional<fused::Stage> product = match_product(scale.input, scale.factor, std::nullopt)) {
    return *std::move(product);
  }
  const auto* add = sole<op::Add>(scale.input);
  if (std::optional<fused::Norm> norm = add != nullptr ? match_added_norm(*add) : std::nullopt) {
    norm->scale = scale.factor;
    return *std::move(norm);
  }
  fused::Elementwise stage = start_elementwise(scale.input);
  stage.scale = scale.factor;
  return stage;
}

fused::Stage FusionRules::match(const op::SharedAttention& attention) const {
  const auto& owner = std::get<op::Attention>(program_.operations[attention.owner]);
  return fused::Attend{attention.input, owner.shape, owner.locality};
}

/// A cross-attention is attention(linear(x), linear(source), linear(source)).
fused::Stage FusionRules::match(const op::Attention& attention) const {
  const bool is_cross = program_.values[attention.query].rows != program_.values[attention.key].rows;
  if (is_cross) {
    const auto* query = sole<op::Linear>(attention.query);
    const auto* key = sole<op::Linear>(attention.key);
    const auto* value = sole<op::Linear>(attention.value);
    if (query != nullptr && key != nullptr && value != nullptr && key->input == value->input &&
        key->weight.format() == value->weight.format()) {
      return fused::CrossAttention{query->input, query->weight, query->bias, attention.shape};
    }
  } else if (std::ranges::count(owners_, &attention) == 0) {
    if (std::optional<fused::Stage> stage = match_self_attention(attention)) return *std::move(stage);
  }
  return fused::Attend{attention.query, attention.shape, attention.locality, is_cross};
}

/// attention(rotary(norm(linear(x))), rotary(norm(linear(x))), linear(x)), with both rotations or neither, and both
/// norms or neither. With both norms the values may have one too.
std::optional<fused::Stage> FusionRules::match_self_attention(const op::Attention& attention) const {
  const AttentionShape& shape = attention.shape;
  const Heads query = heads_of(attention.query);
  const Heads key = heads_of(attention.key);
  const auto [value, value_norm, value_rotary] = heads_of(attention.value);
  if (value_rotary != nullptr || (value_norm != nullptr && !normalise_alike(key.norm, value_norm, shape.head_size))) {
    return std::nullopt;
  }
  if (query.linear == nullptr || key.linear == nullptr || value == nullptr || query.linear->input != value->input ||
      key.linear->input != value->input || !rotate_alike(query.rotary, key.rotary, shape.head_size) ||
      !normalise_alike(query.norm, key.norm, shape.head_size) || !can_be_joined({query.linear, key.linear, value})) {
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
    if (value_norm != nullptr) stage.head_norms->value_gain = value_norm->gain;
  }
  return stage;
}

}  // namespace unspool
