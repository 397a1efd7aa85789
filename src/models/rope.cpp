#include "models/rope.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <string>

#include "models/settings.h"

namespace unspool {
namespace {

constexpr double kTurn = 2 * std::numbers::pi;

/// The frequency, slowed by `factor` to the extent `share`, from 0 to 1.
float slowed(float frequency, double factor, double share) {
  return static_cast<float>(std::lerp(double{frequency}, frequency / factor, std::clamp(share, 0.0, 1.0)));
}

void scale_linear(Rotation& rotation, const Config& scaling) {
  const double factor = scaling.positive("factor");
  for (float& frequency : rotation.frequencies) frequency = slowed(frequency, factor, 1);
}

/// Pairs that turn often within the trained context stay, those that turn rarely are slowed, and the rest blend.
void scale_llama3(Rotation& rotation, const Config& scaling, int trained_context) {
  const double factor = scaling.positive("factor");
  const double few_turns = scaling.positive("low_freq_factor");
  const double many_turns = scaling.positive("high_freq_factor");
  if (many_turns <= few_turns) scaling.reject("high_freq_factor", "it must be above low_freq_factor");
  for (float& frequency : rotation.frequencies) {
    const double turns = trained_context * double{frequency} / kTurn;
    frequency = slowed(frequency, factor, (many_turns - turns) / (many_turns - few_turns));
  }
}

struct Yarn {
  double theta = 0;
  double factor = 0;
  int trained_context = 0;
};

double yarn_magnitude(const Config& scaling, double factor) {
  const auto magnitude = [&](double weight) { return factor <= 1 ? 1 : 1 + 0.1 * weight * std::log(factor); };
  const double above = scaling.number("mscale", 0);
  const double below = scaling.number("mscale_all_dim", 0);
  return scaling.number("attention_factor",
                        above > 0 && below > 0 ? magnitude(above) / magnitude(below) : magnitude(1));
}

/// As llama3, but the blend is linear in the pair's index (arXiv 2309.00071).
void scale_yarn(Rotation& rotation, const Config& scaling, const Yarn& yarn) {
  const auto pairs = static_cast<double>(rotation.frequencies.size());
  const auto pair_with_turns = [&](std::string_view key, double fallback) {
    const double turns = scaling.number(key, 0) > 0 ? scaling.number(key) : fallback;
    return pairs * std::log(yarn.trained_context / (turns * kTurn)) / std::log(yarn.theta);
  };
  double first = pair_with_turns("beta_fast", 32);
  double last = pair_with_turns("beta_slow", 1);
  if (scaling.flag("truncate", !scaling.is_null("truncate"))) {
    first = std::floor(first);
    last = std::ceil(last);
  }
  first = std::max(first, 0.0);
  last = std::min(last, 2 * pairs - 1);
  const double ramp = last == first ? 0.001 : last - first;

  double pair = 0;
  for (float& frequency : rotation.frequencies) frequency = slowed(frequency, yarn.factor, (pair++ - first) / ramp);
  rotation.magnitude = static_cast<float>(yarn_magnitude(scaling, yarn.factor));
}

}  // namespace

Rotation plain_rotation(double theta, int width) {
  Rotation rotation;
  for (int i = 0; i < width; i += 2) {
    // In fp32 at each step, as in transformers: far positions magnify the last bit of a frequency.
    const float exponent = static_cast<float>(i) / static_cast<float>(width);
    rotation.frequencies.push_back(1 / std::pow(static_cast<float>(theta), exponent));
  }
  return rotation;
}

Rope read_rope(const Config& config, int head_size, int max_positions) {
  const Config old_form = config.section("rope_scaling");
  const Config scaling = old_form.keys().empty() ? config.section("rope_parameters") : old_form;
  for (const Config* place : {&config, &scaling}) {
    if (place->number("partial_rotary_factor", 1) != 1) {
      place->reject("partial_rotary_factor", "this family rotates whole heads");
    }
  }
  if (scaling.has("full_attention")) scaling.reject("full_attention", "rotation by layer type is not implemented");

  const Config& theta_place = scaling.has("rope_theta") ? scaling : config;
  const double theta = theta_place.number("rope_theta", 10000);
  if (theta <= 1) theta_place.reject("rope_theta", "it must be above 1");
  const auto trained_context = [&] {
    constexpr std::string_view kKey = "original_max_position_embeddings";
    return (config.has(kKey) ? config : scaling).size(kKey, max_positions, kMaxContext);
  };

  Rope rope{plain_rotation(theta, head_size), max_positions};
  const std::string_view type_key = scaling.has("rope_type") ? "rope_type" : "type";
  const std::string type = scaling.text(type_key, "default");
  if (type == "linear") {
    scale_linear(rope.rotation, scaling);
  } else if (type == "llama3") {
    scale_llama3(rope.rotation, scaling, trained_context());
  } else if (type == "yarn") {
    const int trained = trained_context();
    const double factor = scaling.positive("factor", static_cast<double>(max_positions) / trained);
    scale_yarn(rope.rotation, scaling, {theta, factor, trained});
    rope.context = static_cast<int>(std::clamp<double>(factor * trained, max_positions, kMaxContext));
  } else if (type != "default") {
    scaling.reject(type_key, "only default, linear, llama3 and yarn are implemented");
  }
  return rope;
}

}  // namespace unspool
