#include "request/settings.h"

#include <algorithm>
#include <random>

#include "backend/sampling/noise.h"
#include "base/fail.h"
#include "request/fields.h"
#include "request/precedence.h"
#include "request/sampling_fields.h"

namespace unspool {
namespace {

// In this range fp32 holds a temperature and its inverse, and beyond it nothing changes.
constexpr double kLowestTemperature = 1e-30;
constexpr double kHighestTemperature = 1e30;
constexpr double kHighestDiversity = 1e30;
// A logit that is divided or multiplied by a factor in this range stays finite, and so does a sum of them.
constexpr double kLowestFactor = 1e-20;
constexpr double kHighestFactor = 1e20;

// Below 2^53, so that it survives a JSON reader whose numbers are doubles.
std::uint64_t random_seed() {
  thread_local std::random_device entropy;
  return std::uniform_int_distribution<std::uint64_t>(0, (std::uint64_t{1} << 53) - 1)(entropy);
}

bool samples(const Precedence& given) {
  const Request& request = given.request;
  if (!sampling_field(request).empty()) return true;
  return !request.temperature && request.num_beams.value_or(1) == 1 && given.defaults.do_sample &&
         given.defaults.fields.temperature.value_or(1) > 0;
}

float temperature_of(const Precedence& given) {
  // The model's temperature of 0 must not silence a request that asks for sampling by a filter.
  const double asked = given.value(&Request::temperature, 1.0);
  return static_cast<float>(std::clamp(asked > 0 ? asked : 1, kLowestTemperature, kHighestTemperature));
}

SamplingParams sampling_of(const Precedence& given, const Settings& settings) {
  const bool draws = settings.seed.has_value();
  SamplingParams params{.temperature = draws ? temperature_of(given) : 0, .prompt_length = settings.prompt_length()};
  for (const Field& field : field_table()) {
    if (field.access.write == nullptr || (!draws && field.use != Field::Use::kAlways)) continue;
    const Request& source = overrides(given.request, field.about.name) ? given.request : given.defaults.fields;
    if (const std::optional<double> value = field.access.number(source)) {
      field.access.write(field.range.is_positive ? std::clamp(*value, kLowestFactor, kHighestFactor) : *value, params);
    }
  }
  // Neither could act, and a sampler has less to do without them.
  if (params.top_k >= given.limits.vocabulary) params.top_k = 0;
  if (params.no_repeat_ngram_size >= settings.max_length) params.no_repeat_ngram_size = 0;
  return params;
}

std::optional<BeamSettings> beams_of(const Precedence& given, const Settings& settings) {
  const Request& request = given.request;
  const int width = given.beam_width();
  if (width == 1) return std::nullopt;
  if (const std::string_view field = sampling_field(request); !field.empty()) {
    refuse_param("num_beams", "num_beams is {}, but {} asks for sampling; a request can have only one of the two",
                 width, field);
  }
  if (!settings.generates()) return std::nullopt;
  if (samples(given)) {
    refuse_param("num_beams",
                 "{} sets do_sample and num_beams {}, but sampling among beams is not implemented; set num_beams to 1 "
                 "to sample, or temperature to 0 to search",
                 given.defaults.origin, width);
  }
  if (settings.choices > width) {
    refuse_param("n", "n is {}, but num_beams is {}, and a search returns no more choices than it has beams",
                 settings.choices, width);
  }
  return BeamSettings{
      .width = width,
      .length_penalty = given.value(&Request::length_penalty, 1.0),
      .early_stopping = given.value(&Request::early_stopping, EarlyStopping::kHeuristic),
      .diversity_rate = static_cast<float>(std::min(request.diversity_rate.value_or(0), kHighestDiversity)),
      .renormalize = given.defaults.renormalize && !given.switched_off("renormalize_logits")};
}

std::vector<TokenId> end_tokens_of(const Precedence& given, std::span<const TokenId> more) {
  std::vector<TokenId> tokens;
  const auto add = [&](TokenId id) {
    if (id >= 0 && id < given.limits.vocabulary && std::ranges::count(tokens, id) == 0) tokens.push_back(id);
  };
  if (!given.request.ignore_eos) {
    std::ranges::for_each(given.defaults.end_tokens, add);
    std::ranges::for_each(more, add);
  }
  for (const TokenId id : given.value(&Request::stop_token_ids, {})) {
    given.check_token("stop_token_ids", id);
    add(id);
  }
  return tokens;
}

bool asks_for_healing(const Precedence& given) {
  if (!given.request.messages.empty()) return false;
  const bool sets_models_aside = given.request.num_beams > 1 && !given.request.token_healing;
  return !sets_models_aside && given.value(&Request::token_healing, false, "token_healing");
}

bool would_act(Acts acts, const Request& request, const Settings& settings) {
  switch (acts) {
    case Acts::kWhenSampling: return settings.seed.has_value();
    case Acts::kWithBeams: return settings.beams.has_value();
    case Acts::kUnlessRequestSamples: return sampling_field(request).empty();
    case Acts::kAlways: break;
  }
  return true;
}

}  // namespace

int Precedence::beam_width() const {
  return !request.num_beams && excludes_beams(request) ? 1 : value(&Request::num_beams, 1, "num_beams");
}

void Precedence::check_token(const char* field, TokenId token) const {
  if (token >= 0 && token < limits.vocabulary) return;
  const std::string origin = overrides(request, field) ? "" : defaults.origin + ": ";
  refuse_param(field, "{}{} has token id {}, but the model's ids are 0 to {}", origin, field, token,
               limits.vocabulary - 1);
}

Pick Settings::choose(int choice, int position) const {
  Pick pick{.sampling = sampling, .alternatives = alternatives, .rules = rules, .allowed = allowed};
  if (seed) pick.sampling.key = draw_key(*seed, choice, position);
  for (const Forced& each : forced) {
    if (each.position == position) pick.forced = each.token;
  }
  return pick;
}

Pick Settings::score(int position) const { return {.forced = prompt[position], .alternatives = alternatives}; }

bool check_cursor_fields(const Request& request, const ModelDefaults& defaults, const ModelLimits& limits) {
  const bool is_used = request.max_tokens != 0 || request.fill_cache;
  const bool heals = is_used && asks_for_healing({request, defaults, limits});
  const char* field = request.suffix ? "suffix" : !request.files.empty() ? "files" : heals ? "token_healing" : nullptr;
  const char* conflict = limits.has_encoder                                     ? "an encoder-decoder model"
                         : !std::holds_alternative<std::string>(request.prompt) ? "a prompt of token ids"
                         : request.echo                                         ? "echo"
                                                                                : nullptr;
  if (field == nullptr || conflict == nullptr) return heals;
  if (overrides(request, field)) refuse_param(field, "{} does not work with {}", field, conflict);
  refuse_param(field, "{0} sets {1}, which does not work with {2}; set {1} to false", defaults.origin, field, conflict);
}

Settings resolve_settings(EncodedRequest encoded, const ModelDefaults& defaults, const ModelLimits& limits) {
  const Request& request = encoded.request;
  if (request.echo && limits.has_encoder) {
    refuse_param("echo", "echo scores the prompt, but an encoder-decoder model gives its source no probabilities");
  }
  const Precedence given{request, defaults, limits};
  Settings settings{.choices = given.value(&Request::n, 1),
                    .end_tokens = end_tokens_of(given, encoded.end_tokens),
                    .stop = given.value(&Request::stop, {}),
                    .shows_special_tokens = !request.skip_special_tokens.value_or(true),
                    .alternatives = request.logprobs.value_or(0),
                    .echo = request.echo,
                    .fill_cache = request.fill_cache,
                    .healing = std::move(encoded.healing)};
  resolve_lengths(given, std::move(encoded.prompt), settings);
  settings.truncated += encoded.truncated;
  settings.beams = beams_of(given, settings);
  if (settings.beams && asks_for_healing(given)) {
    refuse_param("token_healing", "token_healing does not work with num_beams {}; set it to false, or num_beams to 1",
                 settings.beams->width);
  }
  if (samples(given)) settings.seed = request.seed ? *request.seed : random_seed();
  settings.sampling = sampling_of(given, settings);
  if (!settings.generates()) return settings;

  for (const ModelDefaults::Obstacle& obstacle : defaults.obstacles) {
    if (would_act(obstacle.acts, request, settings) && !overrides(request, obstacle.field)) {
      throw InputError(obstacle.message, std::string(obstacle.field));
    }
  }
  resolve_rules(given, encoded, settings);
  return settings;
}

}  // namespace unspool
