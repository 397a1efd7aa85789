// Mixtures of experts: each way to route and to gate, and each way for rows to fall among the experts.

#include <algorithm>
#include <cmath>
#include <functional>
#include <limits>

#include "backend/conformance/rig.h"
#include "backend/conformance/sketch.h"
#include "backend/sampling/noise.h"

namespace unspool::test {
namespace {

using Scores = Routing::Scores;
using Shared = Routing::Shared;

constexpr float kNotANumber = std::numeric_limits<float>::quiet_NaN();

struct Mixture {
  Routing routing;
  Gating gating;
  bool has_expert_scales = false;
  bool has_choice_bias = false;
  bool has_biases = false;
  std::optional<quant::WeightFormat> format;
  int hidden = 44;
  int inner = 21;
  /// Whether the experts' sum is a value of its own, and not scaled and added in their stage.
  bool is_apart = false;
  /// Unless this is set, a projection makes the logits.
  std::function<float(TokenId token, int expert)> logit;
  /// This expert's weights are NaN.
  std::optional<int> idle;
};

/// Few values, which every format holds exactly, so that most tokens meet a tie. No two are opposites, whose sigmoids
/// would sum to 1 but for their rounding.
float tying_logit(TokenId token, int expert) {
  return static_cast<float>(random_bits(token, expert) % 3) * 1.25F - 0.5F;
}

Projection expert_projection(Sketch& sketch, const Mixture& mixture, int index, int outputs, int inputs) {
  Projection projection = sketch.projection(outputs, inputs, mixture.has_biases);
  const Weight::Layout layout{"expert", projection.weight.type(), outputs, inputs};
  if (index == mixture.idle) {
    projection.weight = Weight::from_values(layout, std::vector<float>(layout.rows * layout.columns, kNotANumber));
  } else if (mixture.format) {
    const std::uint64_t seed = std::hash<float>{}(projection.weight.to_floats().front()) + index;
    projection.weight =
        Weight::random(layout, {seed, 0, std::sqrt(3.0F / static_cast<float>(inputs))}, *mixture.format);
  }
  return projection;
}

ValueId router_logits(Sketch& sketch, const TinyModel& model, const Mixture& mixture, ValueId input) {
  const int width = mixture.routing.logits();
  if (!mixture.logit) return sketch.linear(input, sketch.projection(width, sketch.hidden(), mixture.has_biases));
  std::vector<float> table(std::size_t{1} * model.vocabulary * width);
  for (int i = 0; i < std::ssize(table); ++i) table[i] = mixture.logit(i / width, i % width);
  return sketch.embed_tokens(Weight::from_values({"router", model.dtype, model.vocabulary, width}, table));
}

Program mixture_program(const Mixture& mixture, TinyModel model) {
  model.hidden = mixture.hidden;
  Sketch sketch(model);
  const ValueId x = sketch.add_attention(sketch.tokens(), kSmallAttention);
  const ValueId input = sketch.normed(x);
  op::Experts experts{input, router_logits(sketch, model, mixture, input), mixture.routing, mixture.gating};
  Routing& routing = experts.routing;
  if (mixture.has_expert_scales) routing.expert_scales = sketch.vector(routing.experts, 1, 0.5F);
  if (mixture.has_choice_bias) {
    // Experts with equal biases still tie, and no sum of sigmoids comes near a difference of two biases.
    std::vector<float> biases(routing.experts);
    for (int i = 0; i < routing.experts; ++i) biases[i] = i % 3 == 1 ? 0.375F : 0;
    routing.choice_bias = Weight::from_values({"choice_bias", DType::kF32, routing.experts, 1}, biases);
  }
  for (int i = 0; i < routing.experts + routing.slots() - routing.chosen; ++i) {
    experts.experts.push_back({expert_projection(sketch, mixture, i, mixture.inner, mixture.hidden),
                               expert_projection(sketch, mixture, i, mixture.inner, mixture.hidden),
                               expert_projection(sketch, mixture, i, mixture.hidden, mixture.inner)});
  }
  const ValueId sum = sketch.experts(experts);
  return sketch.end(sketch.logits(sketch.add(x, sketch.scale(mixture.is_apart ? sketch.apart(sum) : sum, 1.5F))));
}

ConformanceCase with_mixture(const ConformanceCase& test_case, const Mixture& mixture, const Lengths& lengths) {
  return variant_of(mixture.format ? with_stored_formats(test_case) : test_case,
                    std::bind_front(mixture_program, mixture), lengths);
}

std::vector<Mixture> each_routing() {
  return {
      {.routing = {.experts = 5, .chosen = 2}},
      {.routing = {.experts = 7, .chosen = 3, .renormalise = false, .shared = Shared::kGated}, .is_apart = true},
      {.routing = {.experts = 4, .chosen = 1, .scale = 0.75F},
       .gating = {Activation::kGeluTanh},
       .has_expert_scales = true},
      {.routing = {.experts = 3, .chosen = 3}, .gating = {.limit = 0.75F}, .has_biases = true},
      {.routing = {.experts = 6, .chosen = 2, .scores = Scores::kSigmoid, .renormalise = false},
       .gating = {Activation::kRelu}},
      {.routing = {.experts = 12,
                   .chosen = 3,
                   .scores = Scores::kSigmoid,
                   .scale = 1.5F,
                   .groups = 4,
                   .chosen_groups = 2,
                   .shared = Shared::kPlain},
       .has_choice_bias = true},
  };
}

TEST_P(Features, EachRoutingOfAProjection) {
  for (const Mixture& mixture : each_routing()) {
    SCOPED_TRACE(testing::Message() << mixture.routing.experts << " experts");
    expect_conformance(with_mixture(GetParam(), mixture, {.prompt = slow() ? 3 : 13, .generated = 2, .sequences = 2}));
  }
}

TEST_P(Features, EachRoutingGivesTiesToTheLowerExpert) {
  for (Mixture mixture : each_routing()) {
    SCOPED_TRACE(testing::Message() << mixture.routing.experts << " experts");
    mixture.logit = tying_logit;
    const Rig rig(with_mixture(GetParam(), mixture, {.prompt = slow() ? 5 : 24, .generated = 3, .sequences = 2}));
    rig.expect_agreement_with_reference();
  }
}

TEST_P(Features, ANanRouterLogitSpoilsOnlyItsRow) {
  constexpr TokenId kSpoilt = 100;
  for (Mixture mixture : each_routing()) {
    SCOPED_TRACE(testing::Message() << mixture.routing.experts << " experts");
    // Whether a group with a NaN is eligible is left open, so there every logit is one.
    mixture.logit = [groups = mixture.routing.groups](TokenId token, int expert) {
      return token == kSpoilt && (expert == 2 || groups > 1) ? kNotANumber : tying_logit(token, expert);
    };
    const Rig rig(with_mixture(GetParam(), mixture, {.prompt = 3, .generated = 1, .sequences = 2}));
    std::vector<Script> scripts = rig.all_scripts();
    const std::vector<Choices> healthy = run_together(rig.backend(), scripts);
    // In the second step the first script still prefills, and the second decodes.
    scripts[1].tokens.back() = kSpoilt;
    const std::vector<Choices> results = run_together(rig.backend(), scripts, {.prefill = 2});
    EXPECT_TRUE(same_bits(results[0], healthy[0]));
    EXPECT_TRUE(same_bits({results[1].front()}, {healthy[1].front()}));
    EXPECT_FALSE(results[1].back().finite);
  }
}

TEST_P(Features, OneExpertGetsEveryRowAndAnotherNone) {
  const auto logit = [](TokenId token, int expert) {
    return expert == 3 ? 2.5F : expert == 0 ? -4 : tying_logit(token, expert);
  };
  const Mixture mixture{.routing = {.experts = 5, .chosen = 2}, .hidden = 16, .inner = 8, .logit = logit, .idle = 0};
  ConformanceCase test_case = with_mixture(GetParam(), mixture, {.prompt = slow() ? 67 : 290, .sequences = 2});
  test_case.options.step_tokens = 300;
  expect_conformance(test_case);
}

TEST_P(Features, ManyExpertsAndManySequences) {
  const Mixture mixture{.routing = {.experts = slow() ? 35 : 260, .chosen = 10, .shared = Shared::kGated},
                        .hidden = 16,
                        .inner = 8,
                        .logit = tying_logit};
  expect_conformance(with_mixture(GetParam(), mixture, {.prompt = 2, .generated = 2, .sequences = slow() ? 3 : 20}));
}

TEST_P(Features, ExpertsInMxfp4) {
  Mixture mixture{.routing = {.experts = 3, .chosen = 2},
                  .gating = {.limit = 1.5F},
                  .has_biases = true,
                  .format = {{quant::FormatId::kMxfp4}},
                  .hidden = 96,
                  .inner = 32,
                  .logit = tying_logit};
  expect_conformance(with_mixture(GetParam(), mixture, {.prompt = slow() ? 5 : 45, .generated = 2, .sequences = 2}));
  if (slow()) return;
  mixture.hidden = 32;
  mixture.inner = 608;
  expect_conformance(with_mixture(GetParam(), mixture, {.prompt = 4, .generated = 2, .sequences = 2}));
}

}  // namespace
}  // namespace unspool::test
