// Programs that no family has, in which operations get their plain stages and layers differ freely.

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <random>

#include "backend/conformance/rig.h"
#include "backend/conformance/sketch.h"

namespace unspool::test {
namespace {

using Pairing = op::Rotary::Pairing;
using NormKind = op::Norm::Kind;

/// Also checks that the program still has the stages that it was written for.
template <class Stage>
void expect_conformance_of(const ConformanceCase& test_case, Program (*make)(const TinyModel&), int stages,
                           const Lengths& lengths) {
  EXPECT_GE(count_stages<Stage>(make({})), stages);
  expect_conformance(variant_of(test_case, make, lengths));
}

Program elementwise_program(const TinyModel& model) {
  Sketch s(model);
  const ValueId tokens = s.tokens();
  ValueId x = s.add(s.apart(s.embed_positions(s.matrix(model.context, s.hidden(), 0.5F))), s.apart(tokens));
  x = s.add_attention(x, kSmallAttention);
  const ValueId wide = s.project(s.normed(x), 2 * s.hidden() + 5);
  const auto columns = [&](int first) { return s.slice(wide, first, s.hidden()); };
  int first = 0;
  for (const Activation function : {Activation::kRelu, Activation::kGelu, Activation::kGeluTanh, Activation::kSilu,
                                    Activation::kSigmoid, Activation::kTanh}) {
    x = s.add(s.activate(columns(first += 7), function), x);
  }
  x = s.add(columns(s.hidden() + 5), x);
  x = s.add(s.multiply(columns(1), s.activate(columns(3), Activation::kSigmoid)), x);
  x = s.add(s.add(s.multiply(s.apart(columns(9)), s.apart(columns(2))), s.scale(columns(11), -0.5F)), x);
  return s.end(s.logits(s.add(s.scale(s.apart(x), 0.75F), s.add(tokens, tokens))));
}

TEST_P(Features, EachOperationOnValuesAlone) {
  expect_conformance_of<fused::Elementwise>(GetParam(), elementwise_program, 20, {.prompt = slow() ? 3 : 19});
}

/// Weights whose codes have an order of their own, as in GPTQ, and factors for columns, as in AWQ.
Program reordered_program(const TinyModel& model) {
  Sketch s(model);
  std::uint64_t seed = 0;
  const auto product = [&](ValueId input, int outputs, int inputs) {
    std::vector<std::int32_t> order(inputs);
    std::iota(order.begin(), order.end(), 0);
    std::ranges::shuffle(order, std::mt19937_64(++seed));
    const RandomFill fill{seed, 0, std::sqrt(3 / static_cast<float>(inputs))};
    const Weight codes = Weight::random({"codes", DType::kBF16, outputs, inputs}, fill, {quant::FormatId::kW4, 64});
    return s.linear(input, {codes.reordered(order)});
  };
  // More than a GPU's block takes.
  constexpr int kInner = 1030;
  ValueId x = s.add_attention(s.tokens(), kSmallAttention);
  const ValueId inner = s.activate(product(s.normed(x), kInner, s.hidden()), Activation::kGelu);
  x = s.add(product(inner, s.hidden(), kInner), x);
  x = s.add(s.scale_columns(x, s.vector(s.hidden(), 0, 0.5F)), x);
  return s.end(product(s.normed(s.pick_rows(x)), model.vocabulary, s.hidden()));
}

TEST_P(Features, ColumnsInAnotherOrderOrWithFactors) {
  expect_conformance_of<fused::Elementwise>(with_stored_formats(GetParam()), reordered_program, 5,
                                            {.prompt = slow() ? 3 : 19, .generated = 2, .sequences = 2});
}

Program scaled_program(const TinyModel& model) {
  Sketch s(model);
  ValueId x = s.add_attention(s.tokens(), kSmallAttention);
  x = s.add(x, s.scale(s.linear(s.normed(x), s.projection(s.hidden(), s.hidden(), /*has_bias=*/true)), 0.4F));
  x = s.scale(s.add(s.norm(s.project(x, s.hidden()), s.normalization(s.hidden(), NormKind::kLayer)), x), 0.7F);
  x = s.add(x, s.normed(s.scale(s.project(x, s.hidden()), -2)));
  // A soft cap.
  const ValueId logits = s.scale(s.logits(x), 1 / 3.F);
  return s.end(s.scale(s.activate(logits, Activation::kTanh), 3));
}

TEST_P(Features, ScalesAndAddendsInNormsAndProducts) {
  expect_conformance_of<fused::Elementwise>(GetParam(), scaled_program, 1, {.prompt = slow() ? 3 : 19});
}

Program picked_program(const TinyModel& model) {
  Sketch s(model);
  const ValueId x = s.add_attention(s.tokens(), kSmallAttention);
  // Picked rows come from two values, and a stage of all tokens lies between.
  const ValueId early = s.pick_rows(x);
  const ValueId logits = s.logits(s.add_attention(x, kSmallAttention));
  const ValueId gate = s.activate(s.project(early, model.vocabulary), Activation::kSigmoid);
  return s.end(s.add(s.multiply(logits, gate), s.scale(s.activate(logits, Activation::kTanh), 0.5F)));
}

TEST_P(Features, SeveralStagesAfterTheOutputLayer) {
  expect_conformance_of<fused::Elementwise>(GetParam(), picked_program, 3, {.prompt = 3});
  if (slow()) return;
  // More picks than a back end makes logits for at once.
  Rig(variant_of(GetParam(), picked_program, {.prompt = 2, .generated = 1, .sequences = 70}))
      .expect_agreement_with_reference();
}

/// Each head is normalised and rotated in stages of its own, and a second query shares the cache.
ValueId add_plain_attention(Sketch& s, ValueId x, const AttentionShape& shape, const Locality& locality, NormKind kind,
                            const RotaryEmbedding& embedding) {
  const ValueId input = s.normed(x);
  const auto heads = [&](int count) {
    const ValueId projected = s.apart(s.project(input, count * shape.head_size));
    return s.norm_heads(projected, s.normalization(shape.head_size, kind));
  };
  const ValueId query = s.rotary(heads(shape.heads), embedding);
  const ValueId key = s.rotary(s.apart(heads(shape.kv_heads)), embedding);
  const ValueId owner = s.attention(query, key, heads(shape.kv_heads), shape, locality);
  const int width = shape.heads * shape.head_size;
  x = s.add_branch(x, owner, width);
  return s.add_branch(x, s.shared_attention(s.rotary(s.project(s.normed(x), width), embedding), owner), width);
}

Program plain_attention_program(const TinyModel& model) {
  Sketch s(model);
  ValueId x = s.tokens();
  x = add_plain_attention(s, x, {4, 2, 8, 0.3F}, {.window = 6, .sinks = s.vector(4, 1, 2)}, NormKind::kRms,
                          Sketch::rotation(8, 4, Pairing::kAdjacent));
  x = add_plain_attention(s, x, {3, 1, 24, 0.2F}, {.distance_bias = s.matrix(9, 3, 1)}, NormKind::kLayer,
                          Sketch::rotation(24, 8, Pairing::kHalves, 1000));
  return s.end(s.logits(x));
}

TEST_P(Features, SelfAttentionInPlainStagesWithASharedCache) {
  expect_conformance_of<fused::Attend>(GetParam(), plain_attention_program, 4,
                                       {.prompt = slow() ? 18 : 45, .sequences = slow() ? 2 : 3});
}

Program plain_encoder_program(const TinyModel& model) {
  constexpr AttentionShape kShape{4, 2, 8, 0.35F};
  Sketch s(model);
  const auto add_attention = [&](ValueId x, std::optional<ValueId> source, const Locality& locality) {
    const ValueId input = s.normed(x);
    const ValueId query = s.apart(s.project(input, 32));
    const ValueId key = s.norm_heads(s.project(source.value_or(input), 16), s.normalization(8));
    const ValueId value = s.project(source.value_or(input), 16);
    return s.add_branch(x, s.attention(query, key, value, kShape, locality), 32);
  };
  ValueId source = s.tokens(Rows::kSource);
  source = s.add(source, s.apart(s.embed_positions(s.matrix(model.context, s.hidden(), 0.5F), Rows::kSource)));
  source = add_attention(source, std::nullopt, {.distance_bias = s.matrix(7, 4, 1)});
  source = s.normed(add_attention(source, std::nullopt, {.sinks = s.vector(4, 1, 2)}));
  ValueId x = s.tokens();
  x = add_attention(add_attention(x, std::nullopt, {}), source, {});
  x = add_attention(s.add_attention(x, kShape, {.window = 3}), source, {});
  return s.end(s.logits(x));
}

TEST_P(Features, AnEncoderAndCrossAttentionInPlainStages) {
  expect_conformance_of<fused::CacheHeads>(GetParam(), plain_encoder_program, 5,
                                           {.prompt = 4, .source = slow() ? 18 : 37, .sequences = slow() ? 2 : 3});
}

Program unlike_layers_program(const TinyModel& model) {
  Sketch s(model);
  RotaryEmbedding magnified = Sketch::rotation(24, 4, Pairing::kHalves, 30);
  magnified.rotation.magnitude = 1.2F;
  ValueId x = s.tokens();
  x = s.add_attention(x, {3, 1, 24, 0.2F}, {.sinks = s.vector(3, 1, 2)}, magnified);
  x = s.add_attention(x, {4, 4, 8, 0.3F}, {.window = 4, .sinks = s.vector(4, 0, 40)},
                      Sketch::rotation(8, 4, Pairing::kAdjacent));

  // Values have a norm too.
  const ValueId input = s.normed(x);
  const auto heads = [&](int count) { return s.norm_heads(s.project(input, count * 40), s.normalization(40)); };
  const RotaryEmbedding embedding = Sketch::rotation(40, 20, Pairing::kHalves, 5000);
  const ValueId query = s.rotary(heads(2), embedding);
  const ValueId key = s.rotary(heads(1), embedding);
  x = s.add_branch(x, s.attention(query, key, heads(1), {2, 1, 40, 0.15F}), 80);
  return s.end(s.logits(x));
}

TEST_P(Features, LayersDifferInHeadsRotationsAndSinks) {
  expect_conformance_of<fused::SelfAttention>(GetParam(), unlike_layers_program, 3,
                                              {.prompt = slow() ? 18 : 262, .sequences = 2});
}

Program long_rotation_program(const TinyModel& model) {
  Sketch s(model);
  RotaryEmbedding embedding = Sketch::rotation(8, 4, Pairing::kHalves);
  for (const float frequency : embedding.rotation.frequencies) {
    embedding.rotation.long_frequencies.push_back(frequency / 3);
  }
  const ValueId x = s.add_attention(s.tokens(), kSmallAttention, {}, embedding);
  return s.end(s.logits(add_plain_attention(s, x, kSmallAttention, {}, NormKind::kRms, embedding)),
               /*short_context=*/9);
}

TEST_P(Features, LongAndShortSequencesShareAStep) {
  const ConformanceCase test_case = variant_of(GetParam(), long_rotation_program, {.prompt = 10});
  expect_conformance(test_case);
  // Steps that differ in nothing else.
  const Rig rig(test_case);
  Script script = rig.script(0);
  script.prompt_length = 5;
  script.tokens.resize(script.prompt_length);
  ASSERT_TRUE(script.is_long);
  const Choices as_long = run_alone(rig.backend(), script);
  script.is_long = false;
  EXPECT_FALSE(same_bits(run_alone(rig.backend(), script), as_long));
}

Program head_linear_program(const TinyModel& model) {
  Sketch s(model);
  ValueId x = s.add_attention(s.tokens(), kSmallAttention);
  for (const auto& [heads, outputs, inputs] : {std::array{3, 40, 24}, {5, 8, 8}, {1, 72, 136}}) {
    std::vector<Weight> weights;
    while (std::ssize(weights) < heads) weights.push_back(s.projection(outputs, inputs).weight);
    x = s.add_branch(x, s.head_linear(s.project(s.normed(x), heads * inputs), weights), heads * outputs);
  }
  return s.end(s.logits(x));
}

TEST_P(Features, HeadLinearsOfOddSizes) {
  expect_conformance_of<fused::HeadLinear>(GetParam(), head_linear_program, 3, {.prompt = slow() ? 3 : 70});
}

}  // namespace
}  // namespace unspool::test
