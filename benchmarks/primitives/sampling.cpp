// The sampler and the beam step.

#include <algorithm>
#include <cmath>
#include <random>

#include "calls.h"
#include "unspool/gpu/beam.h"
#include "unspool/gpu/sample.h"

namespace unspool::benchmark {
namespace {

/// Flat rows are normal, as random weights give them. Peaked rows follow Zipf's law, as a trained model's do.
std::vector<float> make_logits(int rows, int vocabulary, bool peaked) {
  std::mt19937 random(4);
  std::normal_distribution<float> normal;
  std::vector<float> logits(static_cast<std::size_t>(rows) * vocabulary);
  for (auto row = logits.begin(); row != logits.end(); row += vocabulary) {
    for (int rank = 0; rank < vocabulary; ++rank)
      row[rank] = normal(random) + (peaked ? 20 - 1.6F * std::log(rank + 1.0F) : 0);
    if (peaked) std::shuffle(row, row + vocabulary, random);
  }
  return logits;
}

/// A draw's time depends on its noise, so this is the mean over several offsets.
void time_sampling(const std::string& work, const gpu::Logits& logits, gpu::SampleSettings each,
                   const gpu::LogitRules& rules = {}) {
  constexpr int kOffsets = 16;
  const auto rows = static_cast<std::size_t>(logits.shape.rows);
  std::vector<gpu::SampleSettings> settings(kOffsets * rows);
  for (gpu::SampleSettings& row : settings) {
    ++each.offset;
    row = each;
  }
  const gpu::Buffer on_device = upload(settings);
  const gpu::Buffer tokens = gpu::Buffer::on_device(rows * sizeof(std::int32_t));
  Row row = time_ours(work, [&](gpu::On on) {
    for (int i = 0; i < kOffsets; ++i) {
      const gpu::SampleSettings* own = each.temperature > 0 ? on_device.as<gpu::SampleSettings>() + i * rows : nullptr;
      gpu::sample(logits, own, {tokens.as<std::int32_t>()}, rules, on);
    }
  });
  row.ours_us /= kOffsets;
  report(row);
}

void sampling() {
  constexpr int kVocabulary = 151936;
  constexpr int kHistory = 1024;
  for (const int rows : {1, 64}) {
    std::vector<std::int32_t> ids(rows * kHistory);
    std::ranges::generate(ids, [random = std::mt19937(5)]() mutable { return random() % kVocabulary; });
    const gpu::Buffer history = upload(ids);
    const gpu::Buffer penalties = upload(std::vector<gpu::Penalties>(rows, {kHistory, kHistory / 2, 1.1F, 0.2F, 0.1F}));
    for (const bool peaked : {false, true}) {
      const gpu::Buffer values = upload(make_logits(rows, kVocabulary, peaked));
      const gpu::Logits logits(values.as<float>(), {rows, kVocabulary});
      const std::string shape = ", " + std::to_string(rows) + (peaked ? " peaked" : " flat");
      time_sampling("greedy" + shape, logits, {.temperature = 0});
      time_sampling("no filter" + shape, logits, {});
      time_sampling("top-p" + shape, logits, {.top_p = 0.9F});
      time_sampling("top-k and top-p" + shape, logits, {.top_k = 50, .top_p = 0.9F});
      time_sampling("top-p and penalties" + shape, logits, {.top_p = 0.9F},
                    {penalties.as<gpu::Penalties>(), history.as<std::int32_t>(), kHistory});
    }
  }
}

void beam_steps() {
  const int shapes[][3] = {{8, 4, 3153}, {8, 4, 31538}, {128, 4, 31538}, {1, 4, 151936}, {1, 64, 151936}};
  for (const auto& [searches, width, vocabulary] : shapes) {
    const int rows = searches * width;
    const int stride = (vocabulary + 3) / 4 * 4;
    const gpu::Buffer values = upload(make_logits(rows, stride, false));
    const gpu::Buffer scores = upload(make_logits(1, rows, false));
    const gpu::Buffer candidates = gpu::Buffer::on_device(2 * rows * sizeof(gpu::BeamCandidate));
    const gpu::Buffer next = gpu::Buffer::on_device(3 * rows * sizeof(float));
    const gpu::Logits logits(values.as<float>(), {rows, vocabulary, stride});
    const gpu::BeamArrays arrays{scores.as<float>(), candidates.as<gpu::BeamCandidate>(), next.as<std::int32_t>(),
                                 next.as<std::int32_t>() + rows, next.as<float>() + 2 * rows};
    const gpu::BeamOptions options{.width = width, .end_tokens = {0}};
    report(time_ours(
        "beam step, " + std::to_string(searches) + " x " + std::to_string(width) + " x " + std::to_string(vocabulary),
        [&](gpu::On on) { gpu::beam_step(logits, arrays, options, {}, on); }));
  }
}

const Group kSampling("sampling", sampling);
const Group kBeamStep("beam_step", beam_steps);

}  // namespace
}  // namespace unspool::benchmark
