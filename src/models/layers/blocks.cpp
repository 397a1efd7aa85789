#include "models/layers/blocks.h"

#include <cstdint>
#include <numeric>
#include <vector>

namespace unspool {

Qkv split_in_order(const Projection& fused, const AttentionShape& shape) {
  const std::int64_t queries = std::int64_t{shape.heads} * shape.head_size;
  const std::int64_t keys = std::int64_t{shape.kv_heads} * shape.head_size;
  return {fused.slice_outputs(0, queries), fused.slice_outputs(queries, keys),
          fused.slice_outputs(queries + keys, keys)};
}

Qkv split_by_group(const Projection& fused, int groups) {
  const auto run = static_cast<int>(fused.weight.rows() / 3 / groups);
  const std::vector<Projection> parts = split_runs(fused, {run, run, run});
  return {parts[0], parts[1], parts[2]};
}

std::vector<Projection> split_runs(const Projection& fused, const std::vector<int>& runs) {
  const int group = std::reduce(runs.begin(), runs.end());
  std::vector<Projection> parts;
  int first = 0;
  for (const int run : runs) {
    std::vector<std::int64_t> rows(fused.weight.rows() / group * run);
    for (std::int64_t i = 0; i < std::ssize(rows); ++i) rows[i] = i / run * group + first + i % run;
    parts.push_back(fused.gather_outputs(rows));
    first += run;
  }
  return parts;
}

ValueId attend_heads(ProgramBuilder& b, ValueId x, ValueId source, const AttentionBlock& block) {
  const auto norm = [&](ValueId heads, const std::optional<Normalization>& normalization) {
    return normalization ? b.norm_heads(heads, *normalization) : heads;
  };
  const auto rotate = [&](ValueId heads) { return block.rotary ? b.rotary(heads, *block.rotary) : heads; };
  const ValueId q = rotate(norm(b.linear(x, block.qkv.query), block.query_norm));
  const ValueId k = rotate(norm(b.linear(source, block.qkv.key), block.key_norm));
  const ValueId v = norm(b.linear(source, block.qkv.value), block.value_norm);
  return b.attention(q, k, v, block.shape, block.locality);
}

ValueId attend(ProgramBuilder& b, ValueId x, const AttentionBlock& block) { return attend_to(b, x, x, block); }

ValueId attend_to(ProgramBuilder& b, ValueId x, ValueId source, const AttentionBlock& block) {
  ValueId heads = attend_heads(b, x, source, block);
  if (block.gate) heads = b.multiply(heads, b.activate(b.linear(x, *block.gate), Activation::kSigmoid));
  return b.linear(heads, block.output);
}

FeedForwardBlock read_plain_mlp(const Module& module, const std::array<std::string_view, 2>& names,
                                const LinearShape& up, Activation activation) {
  return {module[names[0]].linear(up), module[names[1]].linear({up.inputs, up.outputs, up.bias}), activation,
          std::nullopt, read_activation_factors(module, up.outputs)};
}

std::optional<Weight> read_activation_factors(const Module& module, int width) {
  if (!module.has("act.scales")) return std::nullopt;
  return map_values(module.tensor({"act.scales", {width}, TensorRequest::Use::kGain}), [](float x) { return 1 / x; });
}

FeedForwardBlock read_gated_mlp(const Module& module, const LinearShape& up, Activation activation) {
  return {module["up_proj"].linear(up), module["down_proj"].linear({up.inputs, up.outputs, up.bias}), activation,
          module["gate_proj"].linear(up)};
}

ValueId feed_forward(ProgramBuilder& b, ValueId x, FeedForwardBlock block) {
  if (const std::vector<std::int64_t> rows = take_in_code_order(block.down); !rows.empty()) {
    block.up = block.up.gather_outputs(rows);
    if (block.gate) block.gate = block.gate->gather_outputs(rows);
    if (block.factors) block.factors = block.factors->gather_rows(rows);
  }
  ValueId inner = b.activate(b.linear(x, block.gate.value_or(block.up)), block.activation);
  if (block.gate) inner = b.multiply(inner, b.linear(x, block.up));
  if (block.factors) inner = b.scale_columns(inner, *block.factors);
  return b.linear(inner, block.down);
}

}  // namespace unspool
