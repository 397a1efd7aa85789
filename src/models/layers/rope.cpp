#include "models/layers/rope.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <string>
#include <utility>
#include <vector>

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

/// GGUF's form of llama3 and of proportional: each pair has a divisor, which is 1e30 for one that does not turn.
void scale_divided(Rotation& rotation, const Config& scaling) {
  const std::vector<float> divisors = scaling.factors("divisors");
  std::vector<float>& frequencies = rotation.frequencies;
  if (divisors.size() != frequencies.size()) {
    scaling.reject("divisors", fmt::format("a head has {} rotated pairs", frequencies.size()));
  }
  for (std::size_t i = 0; i < divisors.size(); ++i) {
    frequencies[i] = divisors[i] < 1e30F ? frequencies[i] / divisors[i] : 0;
  }
  scale_linear(rotation, scaling);
}

struct Yarn {
  double theta = 0;
  double factor = 0;
  int trained_context = 0;
};

double weighted_magnitude(double factor, double weight) {
  return factor <= 1 ? 1 : 1 + 0.1 * weight * std::log(factor);
}

double yarn_magnitude(const Config& scaling, double factor) {
  const auto magnitude = [&](double weight) { return weighted_magnitude(factor, weight); };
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

/// Each pair has a factor of its own, from one list for short sequences and from another for the rest.
void scale_longrope(Rope& rope, const Config& scaling, int trained_context) {
  const auto slowed_by = [&](std::string_view key) {
    std::vector<float> frequencies = rope.rotation.frequencies;
    const std::vector<float> factors = scaling.factors(key);
    if (factors.size() != frequencies.size()) {
      scaling.reject(key, fmt::format("a head has {} rotated pairs", frequencies.size()));
    }
    for (std::size_t i = 0; i < factors.size(); ++i) frequencies[i] /= factors[i];
    return frequencies;
  };
  if (rope.context > trained_context) {
    rope.rotation.long_frequencies = slowed_by("long_factor");
    rope.short_context = trained_context;
  }
  rope.rotation.frequencies = slowed_by("short_factor");
  const double factor = scaling.positive("factor", static_cast<double>(rope.context) / trained_context);
  const double usual = factor <= 1 ? 1 : std::sqrt(1 + std::log(factor) / std::log(std::max(trained_context, 2)));
  rope.rotation.magnitude = static_cast<float>(scaling.number("attention_factor", usual));
}

std::string_view rope_type_key(const Config& scaling) { return scaling.has("rope_type") ? "rope_type" : "type"; }

/// The object and the key that hold a setting: among the RoPE settings, or else at the top under its older name.
std::pair<Config, std::string_view> find_rope_setting(const Config& config, const Config& scaling, std::string_view key,
                                                      std::string_view older_key) {
  return scaling.has(key) ? std::pair(scaling, key) : std::pair(config, older_key);
}

double read_theta(const Config& config, const Config& scaling, const RopeRules& rules) {
  const auto [place, key] = find_rope_setting(config, scaling, "rope_theta", rules.theta_key);
  const double theta = place.number(key, rules.theta);
  if (theta <= 1) place.reject(key, "it must be above 1");
  return theta;
}

int read_rotated_width(const Config& config, const Config& scaling, int head_size, const RopeRules& rules) {
  const auto [place, key] = find_rope_setting(config, scaling, "partial_rotary_factor", rules.share_key);
  const double share = place.number(key, rules.share > 0 ? rules.share : 1);
  if (rules.share == 0 && share != 1) place.reject(key, "this family rotates whole heads");
  const int width = share <= 1 ? static_cast<int>(head_size * share) : 0;
  if (width == 0 || width % 2 != 0) {
    place.reject(key, fmt::format("it must select an even number of a head's {} values", head_size));
  }
  return width;
}

Rope read_scaled_rope(const Config& config, const Config& scaling, int head_size, int max_positions,
                      const RopeRules& rules) {
  const double theta = read_theta(config, scaling, rules);
  const auto trained_context = [&] {
    constexpr std::string_view kKey = "original_max_position_embeddings";
    return (config.has(kKey) ? config : scaling).size(kKey, max_positions, kMaxContext);
  };

  Rope rope{plain_rotation(theta, read_rotated_width(config, scaling, head_size, rules)), max_positions};
  const std::string type = scaling.text(rope_type_key(scaling), "default");
  if (type == "default") return rope;
  if (rules.is_longrope) {
    if (type != "longrope" && type != "su" && type != "yarn") {
      scaling.reject(rope_type_key(scaling), "this family takes only default and longrope");
    }
    scale_longrope(rope, scaling, trained_context());
  } else if (type == "linear") {
    scale_linear(rope.rotation, scaling);
  } else if (type == "divided") {
    scale_divided(rope.rotation, scaling);
  } else if (type == "llama3") {
    scale_llama3(rope.rotation, scaling, trained_context());
  } else if (type == "yarn") {
    const int trained = trained_context();
    const double factor = scaling.positive("factor", static_cast<double>(max_positions) / trained);
    scale_yarn(rope.rotation, scaling, {theta, factor, trained});
    rope.context = static_cast<int>(std::clamp<double>(factor * trained, max_positions, kMaxContext));
  } else {
    scaling.reject(rope_type_key(scaling), "only default, linear, llama3 and yarn are implemented");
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

Config rope_settings_of(const Config& config) {
  const Config old_form = config.section("rope_scaling");
  return old_form.keys().empty() ? config.section("rope_parameters") : old_form;
}

Rope read_rope(const Config& config, int head_size, int max_positions, const RopeRules& rules) {
  const Config scaling = rope_settings_of(config);
  if (scaling.has("full_attention")) scaling.reject("full_attention", "this family rotates all its layers alike");
  return read_scaled_rope(config, scaling, head_size, max_positions, rules);
}

Rope read_layer_rope(const Config& config, const Config& settings, int head_size, int max_positions,
                     const RopeRules& rules) {
  if (settings.text(rope_type_key(settings), "default") != "proportional") {
    // transformers looks for these two in the other place here, and would drop them without a word.
    if (!settings.flag("truncate", true)) settings.reject("truncate", "a type of layer cannot switch it off");
    if (config.has("original_max_position_embeddings")) {
      config.reject("original_max_position_embeddings", "it belongs among the RoPE settings of a type of layer");
    }
    return read_scaled_rope(config, settings, head_size, max_positions, rules);
  }
  // The pairs and frequencies of a whole head, of which only the first ones turn.
  Rope rope{plain_rotation(read_theta(config, settings, rules), head_size), max_positions};
  const auto [place, key] = find_rope_setting(config, settings, "partial_rotary_factor", rules.share_key);
  const double share = place.number(key, 1);
  if (share > 1) place.reject(key, "it must be at most 1");
  std::vector<float>& frequencies = rope.rotation.frequencies;
  std::fill(frequencies.begin() + static_cast<int>(share * head_size / 2), frequencies.end(), 0.0F);
  if (settings.has("factor")) scale_linear(rope.rotation, settings);
  return rope;
}

float read_rope_score_factor(const Config& config) {
  const Config scaling = rope_settings_of(config);
  const double weight = scaling.number("mscale_all_dim", 0);
  if (weight == 0 || scaling.text(rope_type_key(scaling), "default") == "default") return 1;
  return static_cast<float>(std::pow(weighted_magnitude(scaling.positive("factor"), weight), 2));
}

}  // namespace unspool
