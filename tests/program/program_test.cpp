#include "backend/sampling/noise.h"
#include "program/builder.h"
#include "program/memory_plan.h"
#include "support/expect_error.h"
#include "support/tiny_program.h"

namespace unspool::test {
namespace {

using Floats = std::vector<float>;

/// Every value of row i is `first + i`.
Weight numbered(int rows, int columns, int first = 0) {
  Floats values;
  for (int row = 0; row < rows; ++row) values.insert(values.end(), columns, static_cast<float>(first + row));
  return Weight::from_values({"numbered", DType::kF32, rows, columns}, values);
}

/// Such as "embed norm(0) gated(1)".
std::string outline(const Plan& plan) {
  constexpr std::array kNames = {"embed", "norm",        "linear",  "attention", "pick",  "cache",  "cross", "each",
                                 "heads", "head_linear", "experts", "delta",     "write", "attend", "latent"};
  std::string text;
  for (const fused::Stage& stage : plan.stages) {
    const auto* linear = std::get_if<fused::Linear>(&stage);
    const bool activated = linear != nullptr && linear->activation;
    text += text.empty() ? "" : " ";
    text += !activated ? kNames.at(stage.index()) : linear->gated ? "gated" : "activated";
    for (const ValueId input : fused::inputs_of(stage)) text += "(" + std::to_string(input) + ")";
  }
  return text;
}

/// A one-value-wide model, whose rows can be told apart by their numbers.
class Fusion : public testing::Test {
 protected:
  Plan fuse_with_head(ValueId value, int width) {
    return fuse(b_.finish(b_.linear(b_.pick_rows(value), {numbered(2, width)}), {.max_context = 8}));
  }

  ProgramBuilder b_;
  ValueId x_ = b_.embed_tokens(numbered(2, 1));
};
using Builder = Fusion;

TEST_F(Builder, ErrorsNameTheOperationAndTheSizes) {
  const ValueId wide = b_.linear(x_, {numbered(6, 1)});
  const ValueId picked = b_.pick_rows(wide);
  const auto fails = fails_with<Error>;
  EXPECT_TRUE(fails([&] { b_.linear(wide, {numbered(2, 5)}); }, {"linear", "numbered", "5", "6"}));
  EXPECT_TRUE(fails([&] { b_.linear(x_, {numbered(2, 1), numbered(3, 1)}); }, {"linear", "vector of 2"}));
  EXPECT_TRUE(fails([&] { b_.norm(wide, {op::Norm::Kind::kRms, numbered(5, 1), {}, 0}); }, {"norm", "vector of 6"}));
  EXPECT_TRUE(fails([&] { b_.add(x_, wide); }, {"add", "1 and 6"}));
  EXPECT_TRUE(fails([&] { b_.multiply(picked, wide); }, {"multiply", "picked"}));
  EXPECT_TRUE(fails([&] { b_.activate(9, Activation::kRelu); }, {"activate", "no value 9"}));
  EXPECT_TRUE(fails([&] { b_.rotary(wide, {.head_size = 4}); }, {"rotary", "6", "4"}));
  EXPECT_TRUE(fails([&] { b_.rotary(wide, {.head_size = 3, .rotation = {{1, 1}}}); }, {"rotary", "2 pairs"}));
  EXPECT_TRUE(fails([&] { b_.attention(wide, wide, wide, {3, 2, 2}); }, {"attention", "3 heads"}));
  EXPECT_TRUE(fails([&] { b_.attention(wide, wide, x_, {3, 3, 2}); }, {"attention", "value has width 1"}));
  EXPECT_TRUE(fails([&] { b_.finish(wide, {}); }, {"finish"}));
  EXPECT_TRUE(fails([&] { b_.finish(picked, {}); }, {"embed", "2 rows", "needs 6"}));
}

TEST_F(Builder, RefusesHeadNormsAndLocalitiesThatDoNotFit) {
  const ValueId wide = b_.linear(x_, {numbered(6, 1)});
  const auto attend = [&](const Locality& locality) { b_.attention(wide, wide, wide, {3, 3, 2}, locality); };
  const auto fails = fails_with<Error>;
  EXPECT_TRUE(fails([&] { b_.norm_heads(wide, {op::Norm::Kind::kRms, numbered(4, 1), {}, 0}); }, {"6", "heads of 4"}));
  EXPECT_TRUE(fails([&] { attend({-1}); }, {"window", "-1"}));
  EXPECT_TRUE(fails([&] { attend({0, numbered(4, 3)}); }, {"4 by 3", "odd"}));
  EXPECT_TRUE(fails([&] { attend({0, numbered(5, 2)}); }, {"5 by 2", "3 columns"}));
  EXPECT_TRUE(fails([&] { b_.embed_tokens(numbered(2, 1), Rows::kPicked); }, {"embed", "picked"}));
  b_.embed_tokens(numbered(2, 1), Rows::kSource);
  EXPECT_TRUE(fails([&] { fuse_with_head(x_, 1); }, {"the first value"}));
}

/// A one-value-wide encoder and decoder.
class WithEncoder : public testing::Test {
 protected:
  ValueId attend(ValueId x, ValueId keys, const AttentionShape& shape, const Locality& locality = {}) {
    const int width = shape.heads * shape.head_size;
    const ValueId q = b_.linear(x, {numbered(width, 1, 10)});
    const ValueId k = b_.linear(keys, {numbered(width, 1, 20)});
    const ValueId v = b_.linear(keys, {numbered(width, 1, 30), numbered(width, 1, 40)});
    return b_.linear(b_.attention(q, k, v, shape, locality), {numbered(1, width)});
  }
  Program finish(ValueId x) { return b_.finish(b_.linear(b_.pick_rows(x), {numbered(2, 1)}), {.max_context = 8}); }

  static constexpr AttentionShape kHeads{1, 1, 2, 1};
  ProgramBuilder b_;
  ValueId source_ = b_.embed_tokens(numbered(1, 1), Rows::kSource, 3);
  ValueId x_ = b_.embed_tokens(numbered(2, 1));
};

TEST_F(WithEncoder, BuilderRefusesRowsAndLocalitiesOutsideTheContract) {
  const auto fails = fails_with<Error>;
  EXPECT_TRUE(fails([&] { b_.add(source_, x_); }, {"add", "source rows and token rows"}));
  EXPECT_TRUE(fails([&] { b_.pick_rows(source_); }, {"pick_rows", "source rows"}));
  EXPECT_TRUE(fails([&] { attend(source_, x_, kHeads); }, {"a query of source rows", "keys of token rows"}));
  EXPECT_TRUE(fails([&] { b_.attention(x_, source_, x_, {1, 1, 1}); }, {"values of token rows"}));
  EXPECT_TRUE(fails([&] { attend(source_, source_, kHeads, {4}); }, {"window of 4"}));
  EXPECT_TRUE(fails([&] { attend(x_, source_, kHeads, {4}); }, {"window of 4"}));
  EXPECT_TRUE(fails([&] { attend(x_, source_, kHeads, {0, numbered(3, 1)}); }, {"cross-attention"}));
}

TEST_F(WithEncoder, BuilderRefusesASourceThatDoesNotFitTheDecodersPages) {
  const auto fails = fails_with<Error>;
  const ValueId x = attend(x_, x_, kHeads);
  const ProgramBuilder start = b_;
  EXPECT_TRUE(fails([&] { finish(x); }, {"cross-attention", "not 0"}));
  b_ = start;
  EXPECT_TRUE(fails([&] { finish(attend(attend(x, source_, kHeads), source_, kHeads)); }, {"not 2"}));
  b_ = start;
  EXPECT_TRUE(fails([&] { finish(attend(x, source_, {2, 2, 1, 1})); }, {"2 key heads of 1", "1 of 2"}));
  b_ = start;
  EXPECT_TRUE(fails(
      [&] {
        finish(attend(x, attend(source_, source_, {1, 1, 3, 1}), kHeads));
      },
      {"width 3", "decoder's 2"}));
}

TEST_F(WithEncoder, FusionPutsTheSourceFirstAndNumbersTheLayers) {
  ValueId x = attend(x_, x_, kHeads);
  x = attend(x, source_, kHeads);
  x = attend(x, x, kHeads, {5});
  const Plan plan = fuse(finish(attend(x, attend(source_, source_, kHeads), kHeads)));
  ASSERT_EQ(outline(plan),
            "embed attention(0) linear(1) cache(0) cache(2) embed attention(5) linear(6) cross(7) linear(8) "
            "attention(9) linear(10) cross(11) linear(12) pick(13) linear(14)");
  EXPECT_EQ(std::get<fused::Embed>(plan.stages[0]).scale, 3);
  EXPECT_EQ(std::get<fused::SelfAttention>(plan.stages[1]).layer, 0);
  for (const int layer : {0, 1}) {
    const auto& cache = std::get<fused::CacheSource>(plan.stages[3 + layer]);
    EXPECT_EQ(cache.layer, layer);
    EXPECT_EQ(cache.weight.to_floats(), (Floats{20, 21, 30, 31}));
    EXPECT_EQ(cache.bias.value().to_floats(), (Floats{0, 0, 40, 41}));
    EXPECT_EQ(plan.values[3 + layer].width, 0);
    EXPECT_EQ(std::get<fused::SelfAttention>(plan.stages[6 + 4 * layer]).layer, layer);
    EXPECT_EQ(std::get<fused::SelfAttention>(plan.stages[6 + 4 * layer]).locality.window, 5 * layer);
    EXPECT_EQ(std::get<fused::CrossAttention>(plan.stages[8 + 4 * layer]).layer, layer);
  }
}

TEST_F(Fusion, GivesEachFamilyAFewStagesALayer) {
  const auto of = [](const char* family) { return outline(fuse(tiny_program({.family = family, .layers = 1}))); };
  EXPECT_EQ(of("llama"),
            "embed norm(0) attention(1) linear(2)(0) pick(3) norm(4) gated(5) linear(6)(4) norm(7) linear(8)");
  EXPECT_EQ(of("qwen2"), of("llama"));
  EXPECT_EQ(of("gpt2"),
            "embed norm(0) attention(1) linear(2)(0) norm(3) activated(4) linear(5)(3) pick(6) norm(7) linear(8)");
  EXPECT_EQ(of("codegen"),
            "embed norm(0) attention(1) linear(2)(0) activated(1) linear(4)(3) pick(5) norm(6) linear(7)");
  EXPECT_EQ(of("qwen3"), of("llama"));
  EXPECT_EQ(of("marian"),
            "embed attention(0) linear(1)(0) norm(2) activated(3) linear(4)(3) norm(5) cache(6) embed attention(8) "
            "linear(9)(8) norm(10) cross(11) linear(12)(11) norm(13) activated(14) linear(15)(14) pick(16) norm(17) "
            "linear(18)");
}

TEST_F(Fusion, KeepsTiedWeightsIdentical) {
  for (const bool tied : {false, true}) {
    const Plan plan = fuse(tiny_program({.tied = tied}));
    EXPECT_EQ(std::get<fused::Embed>(plan.stages.front()).tokens.identity() ==
                  std::get<fused::Linear>(plan.stages.back()).weight.identity(),
              tied);
  }
}

TEST_F(Fusion, InterleavesGateAndUpAndFillsAMissingBias) {
  const ValueId up = b_.linear(x_, {numbered(2, 1, 10), numbered(2, 1, 30)});
  const ValueId gate = b_.activate(b_.linear(x_, {numbered(2, 1, 20)}), Activation::kSilu);
  const auto stage = std::get<fused::Linear>(fuse_with_head(b_.multiply(up, gate), 2).stages[1]);
  EXPECT_EQ(stage.weight.to_floats(), (Floats{20, 10, 21, 11}));
  EXPECT_EQ(stage.bias.value().to_floats(), (Floats{0, 30, 0, 31}));
}

TEST_F(Fusion, PutsRotaryPairsSideBySide) {
  const RotaryEmbedding rotary{5, op::Rotary::Pairing::kHalves, {{1, 0.5F}}};
  const ValueId q = b_.rotary(b_.linear(x_, {numbered(10, 1)}), rotary);
  const ValueId k = b_.rotary(b_.linear(x_, {numbered(5, 1, 20)}), rotary);
  const ValueId v = b_.linear(x_, {numbered(5, 1, 30)});
  const auto stage = std::get<fused::SelfAttention>(fuse_with_head(b_.attention(q, k, v, {2, 1, 5, 1}), 10).stages[1]);
  EXPECT_EQ(stage.weight.to_floats(), (Floats{0, 2, 1, 3, 4, 5, 7, 6, 8, 9, 20, 22, 21, 23, 24, 30, 31, 32, 33, 34}));
  EXPECT_EQ(stage.rotation, rotary.rotation);
}

TEST_F(Fusion, ReordersTheGainsOfHeadNormsLikeTheRows) {
  const RotaryEmbedding rotary{5, op::Rotary::Pairing::kHalves, {{1, 0.5F}}};
  const auto heads = [&](int width, int first_gain) {
    const Normalization norm{op::Norm::Kind::kRms, numbered(5, 1, first_gain), {}, 0.25F};
    return b_.rotary(b_.norm_heads(b_.linear(x_, {numbered(width, 1)}), norm), rotary);
  };
  const ValueId q = heads(10, 0);
  const ValueId k = heads(5, 20);
  const Plan plan = fuse_with_head(b_.attention(q, k, b_.linear(x_, {numbered(5, 1)}), {2, 1, 5, 1}), 10);
  const fused::HeadNorms norms = std::get<fused::SelfAttention>(plan.stages[1]).head_norms.value();
  EXPECT_EQ(norms.query_gain.to_floats(), (Floats{0, 2, 1, 3, 4}));
  EXPECT_EQ(norms.key_gain.to_floats(), (Floats{20, 22, 21, 23, 24}));
  EXPECT_EQ(norms.epsilon, 0.25F);
}

TEST_F(Fusion, GivesAHeadNormByItselfAPlainStage) {
  const ValueId normed = b_.norm_heads(b_.linear(x_, {numbered(4, 1)}), {op::Norm::Kind::kRms, numbered(2, 1), {}, 0});
  EXPECT_EQ(outline(fuse_with_head(normed, 4)), "embed linear(0) heads(1) pick(2) linear(3)");
}

TEST_F(Fusion, MovesANormToItsFirstReaderAndDropsDeadValues) {
  const ValueId normed = b_.norm(x_, {op::Norm::Kind::kRms, numbered(1, 1), {}, 0});
  b_.multiply(x_, x_);
  const ValueId addend = b_.activate(b_.linear(x_, {numbered(3, 1)}), Activation::kRelu);
  const Plan plan = fuse_with_head(b_.add(addend, b_.linear(normed, {numbered(3, 1)})), 3);
  EXPECT_EQ(outline(plan), "embed activated(0) norm(0) linear(2)(1) pick(3) linear(4)");
}

TEST_F(Fusion, GivesAnOperationThatNoRuleCoversAPlainStage) {
  // The projection has a second reader, so the activation cannot take it in.
  const ValueId shared = b_.linear(x_, {numbered(1, 1)});
  const ValueId sum = b_.add(b_.linear(b_.activate(shared, Activation::kRelu), {numbered(1, 1)}), shared);
  EXPECT_EQ(outline(fuse_with_head(sum, 1)), "embed linear(0) each(1) linear(2)(1) pick(3) linear(4)");
}

TEST_F(Fusion, AddsAndScalesInsideANormOrAProduct) {
  const ValueId branch = b_.norm(b_.linear(x_, {numbered(1, 1)}), {op::Norm::Kind::kRms, numbered(1, 1), {}, 0});
  const ValueId first = b_.scale(b_.add(x_, branch), 2);
  const Plan plan = fuse_with_head(b_.add(first, b_.scale(b_.linear(first, {numbered(1, 1)}), 3)), 1);
  EXPECT_EQ(outline(plan), "embed linear(0) norm(1)(0) linear(2)(2) pick(3) linear(4)");
  EXPECT_EQ(std::get<fused::Norm>(plan.stages[2]).scale, 2);
  EXPECT_EQ(std::get<fused::Linear>(plan.stages[3]).scale, 3);
}

TEST_F(Fusion, LeavesTheOrderOfKeysThatALaterLayerShares) {
  const auto project = [&] { return b_.linear(x_, {numbered(2, 1)}); };
  const ValueId query = project();
  const ValueId key = project();
  const ValueId owner = b_.attention(query, key, project(), {1, 1, 2, 1}, {.window = 3});
  const Plan plan = fuse_with_head(b_.shared_attention(owner, owner), 2);
  EXPECT_EQ(outline(plan), "embed linear(0) linear(0) linear(0) write(2)(3) attend(1) attend(5) pick(6) linear(7)");
  ASSERT_EQ(plan.cache_layers.size(), 1);
  EXPECT_EQ(plan.cache_layers.front().window, 3);
}

/// Plays the plan on a workspace that records which value each block holds.
void expect_inputs_intact(const Plan& plan, const std::vector<std::size_t>& bytes) {
  const MemoryPlan memory = plan_memory(plan, bytes);
  std::vector<ValueId> owners(memory.bytes / 256, -1);
  const auto for_blocks = [&](ValueId id, auto visit) {
    for (std::size_t at = 0; at < bytes[id]; at += 256) visit(owners.at((memory.offsets[id] + at) / 256));
  };
  const std::function<void(ValueId)> check_inputs = [&](ValueId id) {
    for (const ValueId input : fused::inputs_of(plan.stages[id])) {
      for_blocks(input, [&](ValueId owner) { EXPECT_EQ(owner, input) << "read by stage " << id; });
      const fused::Stage& stage = plan.stages[input];
      if (std::holds_alternative<fused::Norm>(stage) || std::holds_alternative<fused::PickRows>(stage)) {
        check_inputs(input);
      }
    }
  };
  for (ValueId id = 0; id < std::ssize(bytes); ++id) {
    EXPECT_EQ(memory.offsets[id] % 256, 0);
    for_blocks(id, [&](ValueId& owner) { owner = id; });
    check_inputs(id);
  }
}

TEST(MemoryPlan, NeverOverwritesALiveValue) {
  for (const char* family : {"gpt2", "llama", "codegen", "t5", "bart", "marian"}) {
    const Plan plan = fuse(tiny_program({.family = family, .layers = 3}));
    for (std::uint64_t seed = 0; seed < 50; ++seed) {
      std::vector<std::size_t> bytes(plan.values.size());
      for (std::size_t i = 0; i < bytes.size(); ++i) bytes[i] = random_bits(seed, i) % 3000;
      expect_inputs_intact(plan, bytes);
    }
  }
}

TEST(MemoryPlan, DoesNotGrowWithTheLayers) {
  const Plan plan = fuse(tiny_program({.layers = 12}));
  EXPECT_LE(plan_memory(plan, std::vector<std::size_t>(plan.values.size(), 1024)).bytes, 4 * 1024);
}

}  // namespace
}  // namespace unspool::test
