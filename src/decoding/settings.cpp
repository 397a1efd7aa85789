#include "decoding/settings.h"

#include <algorithm>
#include <random>

#include "backend/noise.h"
#include "base/fail.h"
#include "decoding/request_checks.h"

namespace unspool {
namespace {

constexpr int kDefaultMaxTokens = 128;
// In this range fp32 holds a temperature and its inverse, and beyond it nothing changes.
constexpr double kLowestTemperature = 1e-30;
constexpr double kHighestTemperature = 1e30;

template <class T>
T first_set(const std::optional<T>& request, const std::optional<T>& model, T neutral) {
  return request ? *request : model.value_or(std::move(neutral));
}

// Below 2^53, so that it survives a JSON reader whose numbers are doubles.
std::uint64_t random_seed() {
  thread_local std::random_device entropy;
  return std::uniform_int_distribution<std::uint64_t>(0, (std::uint64_t{1} << 53) - 1)(entropy);
}

void check_prompt(const std::vector<TokenId>& prompt, const ModelLimits& limits) {
  if (prompt.empty()) refuse_param("prompt", "the prompt is empty");
  if (std::ssize(prompt) > limits.context) {
    refuse_param("prompt", "the prompt has {} tokens, but the context holds {}", prompt.size(), limits.context);
  }
  for (const TokenId id : prompt) {
    if (id < 0 || id >= limits.vocabulary) {
      refuse_param("prompt", "the prompt has token id {}, but the model's ids are 0 to {}", id, limits.vocabulary - 1);
    }
  }
}

int max_tokens_of(const Request& request, const ModelDefaults& defaults, int prompt_length) {
  if (request.max_tokens || defaults.fields.max_tokens || !defaults.max_length) {
    return first_set(request.max_tokens, defaults.fields.max_tokens, kDefaultMaxTokens);
  }
  if (*defaults.max_length <= prompt_length) {
    refuse_param("max_tokens", "the prompt has {} tokens, but {} sets max_length to {}; set max_tokens to override it",
                 prompt_length, defaults.origin, *defaults.max_length);
  }
  return *defaults.max_length - prompt_length;
}

bool asks_for_sampling(const Request& request) {
  return request.temperature ? *request.temperature > 0 : request.top_k || request.top_p;
}

Sampling sampling_of(const Request& request, const ModelDefaults& defaults, int vocabulary) {
  const Request& model = defaults.fields;
  // The model's temperature of 0 must not silence a request that asks for sampling by top_k or top_p.
  const double model_temperature = model.temperature.value_or(1);
  const bool samples =
      asks_for_sampling(request) || (!request.temperature && defaults.do_sample && model_temperature > 0);
  if (!samples) return {};
  const double temperature = request.temperature.value_or(model_temperature > 0 ? model_temperature : 1);
  const int top_k = first_set(request.top_k, model.top_k, 0);
  return {.temperature = static_cast<float>(std::clamp(temperature, kLowestTemperature, kHighestTemperature)),
          .top_k = top_k < vocabulary ? top_k : 0,
          .top_p = static_cast<float>(first_set(request.top_p, model.top_p, 1.0))};
}

void refuse_unimplemented(const Request& request, const ModelDefaults& defaults, bool samples) {
  using enum UnimplementedSetting::Acts;
  for (const auto& [setting, value] : defaults.unimplemented) {
    const std::string field(setting.field());
    const bool acts =
        setting.acts == kAlways || (setting.acts == kWhenSampling ? samples : !asks_for_sampling(request));
    if (!acts || request.switched_off.contains(field)) continue;
    std::string flag = field;
    std::ranges::replace(flag, '_', '-');
    refuse_param(field, "{} sets {} to {}, which is not implemented; to run without it, set {} to {} (--{} {})",
                 defaults.origin, setting.key, value, field, setting.neutral, flag, setting.neutral);
  }
}

}  // namespace

Pick Settings::choose(int choice, int position) const {
  Pick pick{.sampling = sampling, .alternatives = alternatives};
  if (seed) pick.sampling.key = draw_key(*seed, choice, position);
  return pick;
}

Pick Settings::score(int position) const { return {.forced = prompt[position], .alternatives = alternatives}; }

Settings resolve_settings(const Request& request, std::vector<TokenId> prompt, const ModelDefaults& defaults,
                          const ModelLimits& limits) {
  check_request(request);
  check_prompt(prompt, limits);
  const int length = static_cast<int>(prompt.size());
  Settings settings{
      .prompt = std::move(prompt),
      .max_length = length + std::min(max_tokens_of(request, defaults, length), limits.context - length),
      .choices = first_set(request.n, defaults.fields.n, 1),
      .sampling = sampling_of(request, defaults, limits.vocabulary),
      .end_tokens = request.ignore_eos ? std::vector<TokenId>{} : defaults.end_tokens,
      .stop = first_set(request.stop, defaults.fields.stop, {}),
      .alternatives = request.logprobs.value_or(0),
      .echo = request.echo,
  };
  const bool samples = settings.sampling.temperature > 0;
  if (samples) settings.seed = request.seed ? *request.seed : random_seed();
  if (settings.generates()) refuse_unimplemented(request, defaults, samples);
  return settings;
}

}  // namespace unspool
