// Windows beside full layers, latents, and recurrent states with their snapshots.

#include <algorithm>
#include <cmath>

#include "backend/conformance/rig.h"
#include "backend/conformance/sketch.h"

namespace unspool::test {
namespace {

ConformanceCase with_layers(const ConformanceCase& test_case, const std::vector<SketchLayer>& layers,
                            const Lengths& lengths) {
  return variant_of(
      test_case, [=](const TinyModel& model) { return layered_program(model, layers); }, lengths);
}

/// It has all three groups, and two parts in each state.
ConformanceCase hybrid(const ConformanceCase& test_case, const Lengths& lengths) {
  return with_layers(test_case, {{.delta_net = kSmallDeltaNet}, {.window = 7}, {.delta_net = {{1, 1, 16, 8}}}, {}},
                     lengths);
}

/// Runs a script from just after a snapshot, and compares it with the end of its whole run.
void expect_resumption(Backend& backend, Script script, const Snapshot& snapshot, const Choices& whole) {
  script.snapshots.clear();
  script.start = snapshot.offset + 1;
  script.state = snapshot.state;
  const auto later = std::ranges::count_if(script.picks, [&](const Pick& pick) { return pick.offset >= script.start; });
  EXPECT_TRUE(same_bits(run_alone(backend, script, {.decode = 4}), {whole.end() - later, whole.end()}))
      << "after position " << snapshot.offset;
}

TEST_P(Features, WindowsOfDifferentWidthsBesideAFullLayer) {
  expect_conformance(with_layers(GetParam(), {{.window = 3}, {}, {.window = slow() ? 9 : 37}, {.window = 1000}},
                                 {.prompt = slow() ? 35 : 110, .sequences = slow() ? 2 : 3}));
}

TEST_P(Features, DeltaNetsOfSeveralShapes) {
  expect_conformance(with_layers(GetParam(),
                                 {{.delta_net = kSmallDeltaNet},
                                  {.delta_net = {{1, 3, 12, 20}}, .taps = 2, .gate = Activation::kSigmoid},
                                  {},
                                  {.delta_net = {{2, 2, 4, 36}}, .taps = 1}},
                                 {.prompt = slow() ? 9 : 70}));
}

TEST_P(Features, ADeltaNetWithTheLargestHeads) {
  expect_conformance(with_layers(GetParam(), {{.delta_net = {{1, 2, 128, 128}}}, {}},
                                 {.prompt = slow() ? 2 : 21, .generated = 2, .sequences = 2}));
}

TEST_P(Features, AForkCopiesItsWindowPageAndItsState) {
  const Rig rig(hybrid(GetParam(), {.prompt = slow() ? 19 : 37, .sequences = 2}), /*poisoned=*/true);
  rig.dirty_pages();
  rig.expect_same_bits_in_a_fork();
}

TEST_P(Features, ASnapshotResumesWithTheSameBits) {
  const int prompt = slow() ? 9 : 75;
  const Rig rig(hybrid(GetParam(), {.prompt = prompt, .generated = 6, .sequences = 2}));
  std::vector<Script> scripts = rig.all_scripts();
  const std::vector<Choices> whole = run_together(rig.backend(), scripts);

  // The first decode span has four tokens.
  std::vector<int> positions = {0, 5, prompt - 1, prompt + 1, prompt + 3};
  if (!slow()) positions = {0, 1, 5, 63, 64, prompt - 2, prompt - 1, prompt, prompt + 1, prompt + 3};
  int state = 0;
  for (const int position : positions) scripts[0].snapshots.push_back({position, state++});
  scripts[1].snapshots = {{0, state++}, {2, state++}};
  const std::vector<Choices> with_snapshots = run_together(rig.backend(), scripts, {.decode = 4});
  for (const int i : {0, 1}) {
    EXPECT_TRUE(same_bits(with_snapshots[i], whole[i]));
    for (const Snapshot& snapshot : scripts[i].snapshots)
      expect_resumption(rig.backend(), scripts[i], snapshot, whole[i]);
  }
}

TEST_P(Features, RejectedDraftsRollBackThroughASnapshot) {
  const int prompt = slow() ? 14 : 30;
  const Rig rig(hybrid(GetParam(), {.prompt = prompt, .generated = 5, .sequences = 2}), /*poisoned=*/true);
  const Script script = rig.script(0);
  const Choices whole = run_alone(rig.backend(), script);
  for (const int accepted : {0, 2}) {
    // The wrong drafts leave NaN in the sequence's pages, and in its own state.
    Script drafted = script;
    drafted.tokens.resize(prompt + 1 + accepted);
    drafted.tokens.resize(prompt + 4, rig.last_token());
    drafted.snapshots = {{prompt, 0}, {prompt + 1, 1}, {prompt + 2, 2}};
    EXPECT_FALSE(run_alone(rig.backend(), drafted, {.decode = 4}).back().finite);
    expect_resumption(rig.backend(), script, drafted.snapshots[accepted], whole);
  }
}

struct LatentSizes {
  int heads;
  int rank;
  int rotated;
};

ValueId add_latent_attention(Sketch& sketch, ValueId residual, const LatentSizes& sizes) {
  constexpr int kHeadSize = 8;
  constexpr int kValueSize = 24;
  const auto [heads, rank, rotated] = sizes;
  const auto for_heads = [&](int outputs, int inputs) {
    std::vector<Weight> weights;
    while (std::ssize(weights) < sizes.heads) weights.push_back(sketch.projection(outputs, inputs).weight);
    return weights;
  };
  const RotaryEmbedding embedding = Sketch::rotation(rotated, rotated / 2, op::Rotary::Pairing::kAdjacent);
  const ValueId input = sketch.normed(residual);
  const ValueId query = sketch.project(input, heads * kHeadSize);
  const ValueId both = sketch.project(input, rank + rotated);
  const ValueId mixed =
      sketch.latent_attention({.query = sketch.head_linear(query, for_heads(rank, kHeadSize)),
                               .rotated_query = sketch.rotary(sketch.project(input, heads * rotated), embedding),
                               .latent = sketch.norm(sketch.slice(both, 0, rank), sketch.normalization(rank)),
                               .rotated_key = sketch.rotary(sketch.slice(both, rank, rotated), embedding),
                               .heads = heads,
                               .scale = 1 / std::sqrt(static_cast<float>(rank + rotated))});
  return sketch.add_branch(residual, sketch.head_linear(mixed, for_heads(kValueSize, rank)), heads * kValueSize);
}

ConformanceCase with_latents(const ConformanceCase& test_case, const std::vector<LatentSizes>& layers,
                             const Lengths& lengths) {
  const auto make = [=](const TinyModel& model) {
    Sketch sketch(model);
    ValueId x = sketch.tokens();
    for (const LatentSizes& sizes : layers) x = add_latent_attention(sketch, x, sizes);
    return sketch.end(sketch.logits(x));
  };
  return variant_of(test_case, make, lengths);
}

TEST_P(Features, LatentAttentionOfSeveralSizes) {
  const ConformanceCase small = with_latents(GetParam(), {{3, 24, 8}, {2, 40, 16}}, {.prompt = slow() ? 18 : 37});
  expect_conformance(small);
  if (slow()) return;
  Rig(small).expect_same_bits_in_a_fork();
  expect_conformance(with_latents(GetParam(), {{2, 8, 8}}, {.prompt = 262, .sequences = 2}));
  expect_conformance(with_latents(GetParam(), {{5, 512, 64}}, {.prompt = 5, .sequences = 2}));
}

}  // namespace
}  // namespace unspool::test
