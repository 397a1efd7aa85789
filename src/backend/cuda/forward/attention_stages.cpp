// The stages that use the KV cache: every kind of attention, and the delta net.

#include <algorithm>
#include <utility>

#include "backend/cuda/forward/launcher.h"
#include "backend/cuda/kernels/head_norm.h"

namespace unspool::cuda {

void Launcher::enqueue(const fused::SelfAttention& stage) {
  const AttentionParams attention = attention_of(stage.shape, stage.layer, stage.locality);
  LinearOutput heads = heads_output(attention.heads, attention.cache, stage.bias);
  heads.inputs = row_inputs(own_keys(stage.layer));
  heads.turns = turns_of(stage.rotation);
  heads.rotary_pairs = static_cast<int>(stage.rotation.frequencies.size());
  if (stage.head_norms) {
    project_normed_heads(stage, *stage.head_norms, heads);
  } else {
    multiply(stage.input, stage.weight, heads);
  }
  attend(attention, own_keys(stage.layer));
}

void Launcher::enqueue(const fused::CacheSource& stage) {
  multiply(stage.input, stage.weight, heads_output(0, model_.cache.layer(stage.layer, stage.shape), stage.bias));
}

void Launcher::enqueue(const fused::CrossAttention& stage) {
  const KvCacheLayer no_keys{nullptr, 0, stage.shape.head_size};
  multiply(stage.input, stage.weight, heads_output(stage.shape.heads, no_keys, stage.bias));
  attend(attention_of(stage.shape, stage.layer), kCross);
}

void Launcher::enqueue(const fused::CacheHeads& stage) const {
  cache_heads(queue_, model_.precision,
              {model_.cache.layer(stage.layer, stage.shape), row_inputs(own_keys(stage.layer)), rows(),
               value(stage.key).narrow, value(stage.value).narrow});
}

void Launcher::enqueue(const fused::Attend& stage) const {
  AttentionParams attention = attention_of(stage.shape, stage.layer, stage.locality);
  attention.queries = value(stage.input).narrow;
  attend(attention, stage.is_cross ? kCross : own_keys(stage.layer));
}

void Launcher::enqueue(const fused::LatentAttention& stage) const {
  const KvCacheLayer cache = model_.cache.layer(stage.layer);
  cache_heads(queue_, model_.precision,
              {.cache = cache,
               .inputs = row_inputs(),
               .rows = rows(),
               .first = value(stage.latent).narrow,
               .second = value(stage.rotated_key).narrow,
               .heads = stage.heads,
               .queries = value(stage.query).narrow,
               .rotated_queries = value(stage.rotated_query).narrow,
               .joined_queries = scratch().queries});
  attend({scratch().queries, output().narrow, stage.heads, cache, stage.scale}, kFull);
}

void Launcher::enqueue(const fused::DeltaNet& stage) const {
  const Weights& weights = model_.weights;
  const DeltaNetParams params{.input = value(stage.input).narrow,
                              .output = output().narrow,
                              .row_inputs = input<RecurrentRow>(layout_.recurrent_rows),
                              .rows = rows(),
                              .runs = input<RecurrentRun>(layout_.runs),
                              .run_count = shape_.runs,
                              .chunks = input<RecurrentRun>(layout_.chunks),
                              .chunk_count = shape_.chunks,
                              .key_heads = stage.shape.key_heads,
                              .value_heads = stage.shape.value_heads,
                              .key_size = stage.shape.key_size,
                              .value_size = stage.shape.value_size,
                              .convolution = weights.vector(stage.convolution),
                              .decay_rates = weights.vector(stage.decay_rates),
                              .decay_biases = weights.vector(stage.decay_biases),
                              .gain = weights.vector(stage.gain),
                              .epsilon = stage.epsilon,
                              .gate = nonlinearity_of(stage.gate),
                              .states = model_.cache.delta_net(stage.layer),
                              .reads = scratch().reads,
                              .chunk_keys = scratch().chunk_keys,
                              .chunk_values = scratch().chunk_values};
  DeltaNetParams part = params;
  if (shape_.chunks > 0) part.run_count = shape_.decode_runs;
  if (part.run_count > 0) advance_by_token(queue_, model_.precision.activations(), part);
  part.runs += part.run_count;
  part.run_count = shape_.runs - part.run_count;
  if (part.run_count > 0) advance_by_chunk(queue_, model_.precision.activations(), part);
  finish_delta_net(queue_, model_.precision.activations(), params);
}

AttentionParams Launcher::attention_of(const AttentionShape& shape, int layer, const Locality& locality) const {
  AttentionParams attention{scratch().queries, output().narrow, shape.heads, model_.cache.layer(layer, shape),
                            shape.scale};
  if (locality.window > 0) attention.window = std::min(locality.window, attention.window);
  if (const std::optional<Weight>& bias = locality.distance_bias) {
    attention.bias = {model_.weights.vector(*bias), static_cast<int>(bias->rows() / 2)};
  }
  attention.sinks = model_.weights.vector(locality.sinks);
  return attention;
}

LinearOutput Launcher::heads_output(int query_heads, const KvCacheLayer& cache,
                                    const std::optional<Weight>& bias) const {
  return {.kind = LinearOutput::Kind::kQueriesAndCache,
          .values = scratch().queries,
          .stride = padded(query_heads * cache.head_size),
          .bias = model_.weights.vector(bias),
          .heads = query_heads,
          .cache = cache,
          .inputs = row_inputs(),
          .turns = memory_.turns,
          .turn_stride = turn_stride()};
}

void Launcher::project_normed_heads(const fused::SelfAttention& stage, const fused::HeadNorms& norms,
                                    LinearOutput heads) {
  const float* bias = std::exchange(heads.bias, nullptr);
  const HeadNormParams params{.input = scratch().raw_heads,
                              .rows = rows(),
                              .query_gain = model_.weights.vector(norms.query_gain),
                              .key_gain = model_.weights.vector(norms.key_gain),
                              .value_gain = model_.weights.vector(norms.value_gain),
                              .epsilon = norms.epsilon,
                              .output = heads};
  multiply(
      stage.input, stage.weight,
      {.kind = LinearOutput::Kind::kFloat, .values = scratch().raw_heads, .stride = params.stride(), .bias = bias});
  normalise_heads(queue_, model_.precision, params);
}

void Launcher::attend(const AttentionParams& attention, Keys keys) const {
  const AttentionCounts& counts = shape_.attention[keys];
  const PassLayout::Attention& place = layout_.attention[keys];
  if (counts.tiles > 0) {
    const bool causal = keys != kCross && shape_.kind == PassKind::kPrefill;
    prefill_attention(
        queue_, model_.precision,
        {attention, input<QueryTile>(place.tiles), counts.tiles, input<int>(layout_.pages), causal, rows()});
  }
  const PassLimits& limits = model_.passes;
  for (int first = 0; first < counts.splits; first += limits.launch_splits) {
    decode_attention(queue_, model_.precision,
                     {.attention = attention,
                      .splits = input<KeySplit>(place.splits) + first,
                      .split_count = std::min(limits.launch_splits, counts.splits - first),
                      .most_rows = limits.rows_in_split,
                      .most_pages = counts.most_pages,
                      .partial_outputs = scratch().partial_outputs,
                      .partial_weights = scratch().partial_weights,
                      .arrivals = memory_.arrivals});
  }
}

}  // namespace unspool::cuda
