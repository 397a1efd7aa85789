#include "models/layers/rope.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <string>
#include <utility>

#include "base/fail.h"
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

Config scaling_of(const Config& config) {
  const Config old_form = config.section("rope_scaling");
  return old_form.keys().empty() ? config.section("rope_parameters") : old_form;
}

/// The object and the key that hold a setting: among the RoPE settings, or else at the top under its older name.
std::pair<Config, std::string_view> find_rope_setting(const Config& config, std::string_view key,
                                                      std::string_view older_key) {
  const Config scaling = scaling_of(config);
  return scaling.has(key) ? std::pair(scaling, key) : std::pair(config, older_key);
}

Rope read_scaled_rope(const Config& config, std::string_view older_theta_key, int width, int max_positions) {
  const Config scaling = scaling_of(config);
  if (scaling.has("full_attention")) scaling.reject("full_attention", "rotation by layer type is not implemented");
  const auto [theta_place, theta_key] = find_rope_setting(config, "rope_theta", older_theta_key);
  const double theta = theta_place.number(theta_key, 10000);
  if (theta <= 1) theta_place.reject(theta_key, "it must be above 1");
  const auto trained_context = [&] {
    constexpr std::string_view kKey = "original_max_position_embeddings";
    return (config.has(kKey) ? config : scaling).size(kKey, max_positions, kMaxContext);
  };

  Rope rope{plain_rotation(theta, width), max_positions};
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
  for (const Config& place : {config, scaling_of(config)}) {
    if (place.number("partial_rotary_factor", 1) != 1) {
      place.reject("partial_rotary_factor", "this family rotates whole heads");
    }
  }
  return read_scaled_rope(config, "rope_theta", head_size, max_positions);
}

Rope read_partial_rope(const Config& config, int head_size, int max_positions) {
  const auto [place, key] = find_rope_setting(config, "partial_rotary_factor", "rotary_pct");
  const double share = place.number(key, 0.25);
  const int width = share <= 1 ? static_cast<int>(head_size * share) : 0;
  if (width == 0 || width % 2 != 0) {
    place.reject(key, fmt::format("it must select an even number of a head's {} values", head_size));
  }
  return read_scaled_rope(config, "rotary_emb_base", width, max_positions);
}

}  // namespace unspool
