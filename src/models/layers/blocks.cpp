#include "models/layers/blocks.h"

#include <cstdint>
#include <vector>

namespace unspool {

Qkv split_in_order(const Projection& fused, const AttentionShape& shape) {
  const std::int64_t queries = std::int64_t{shape.heads} * shape.head_size;
  const std::int64_t keys = std::int64_t{shape.kv_heads} * shape.head_size;
  return {fused.slice_outputs(0, queries), fused.slice_outputs(queries, keys),
          fused.slice_outputs(queries + keys, keys)};
}

Qkv split_by_group(const Projection& fused, int groups) {
  const std::int64_t outputs = fused.weight.rows() / 3;
  const std::int64_t run = outputs / groups;
  const auto third = [&](int index) -> Projection {
    std::vector<std::int64_t> rows(outputs);
    for (std::int64_t i = 0; i < outputs; ++i) rows[i] = (i / run * 3 + index) * run + i % run;
    return {fused.weight.gather_rows(rows), fused.bias ? std::optional(fused.bias->gather_rows(rows)) : std::nullopt};
  };
  return {third(0), third(1), third(2)};
}

ValueId attend(ProgramBuilder& b, ValueId x, const AttentionBlock& block) { return attend_to(b, x, x, block); }

ValueId attend_to(ProgramBuilder& b, ValueId x, ValueId source, const AttentionBlock& block) {
  const auto prepare = [&](ValueId heads, const std::optional<Normalization>& norm) {
    if (norm) heads = b.norm_heads(heads, *norm);
    return block.rotary ? b.rotary(heads, *block.rotary) : heads;
  };
  const ValueId q = prepare(b.linear(x, block.qkv.query), block.query_norm);
  const ValueId k = prepare(b.linear(source, block.qkv.key), block.key_norm);
  const ValueId v = b.linear(source, block.qkv.value);
  return b.linear(b.attention(q, k, v, block.shape, block.locality), block.output);
}

ValueId feed_forward(ProgramBuilder& b, ValueId x, const FeedForwardBlock& block) {
  ValueId inner = b.activate(b.linear(x, block.gate.value_or(block.up)), block.activation);
  if (block.gate) inner = b.multiply(inner, b.linear(x, block.up));
  return b.linear(inner, block.down);
}

}  // namespace unspool
