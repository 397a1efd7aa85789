#include "request/checks.h"

#include <utf8proc.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "backend/step.h"
#include "base/fail.h"
#include "request/model_settings.h"

namespace unspool {
namespace {

template <class T>
void check_between(const char* field, const std::optional<T>& value, T low, T high) {
  if (value && !(*value >= low && *value <= high)) {
    refuse_param(field, "{} must be between {} and {}, not {}", field, low, high, *value);
  }
}

template <class T>
void check_not_negative(const char* field, const std::optional<T>& value) {
  if (value && !(*value >= 0 && std::isfinite(*value)))
    refuse_param(field, "{} must be 0 or more, not {}", field, *value);
}

void check_positive(const char* field, const std::optional<double>& value) {
  if (value && !(*value > 0 && std::isfinite(*value))) refuse_param(field, "{} must be above 0, not {}", field, *value);
}

bool is_utf8(std::string_view text) {
  while (!text.empty()) {
    utf8proc_int32_t code_point = 0;
    const auto length =
        utf8proc_iterate(reinterpret_cast<const utf8proc_uint8_t*>(text.data()), std::ssize(text), &code_point);
    if (length < 0) return false;
    text.remove_prefix(length);
  }
  return true;
}

void check_stops(const std::vector<std::string>& stops) {
  if (stops.size() > kMaxStopStrings) {
    refuse_param("stop", "stop may hold {} strings, not {}", kMaxStopStrings, stops.size());
  }
  for (const std::string& stop : stops) {
    if (stop.empty() || stop.size() > kMaxStopBytes) {
      refuse_param("stop", "a stop string must have 1 to {} bytes, not {}", kMaxStopBytes, stop.size());
    }
    // Part of a character could match, and the text would end inside it.
    if (!is_utf8(stop)) refuse_param("stop", "a stop string is not valid UTF-8");
  }
}

void check_biases(const std::map<TokenId, double>& biases) {
  if (biases.size() > kMaxBiases) {
    refuse_param("logit_bias", "logit_bias may hold {} tokens, not {}", kMaxBiases, biases.size());
  }
  for (const auto& [token, bias] : biases) check_between("logit_bias", std::optional(bias), -100.0, 100.0);
}

void check_bad_words(const std::vector<BadWord>& words) {
  if (words.size() > kMaxBadWordTokens) {
    refuse_param("bad_words", "bad_words may hold {} tokens, but has {} words", kMaxBadWordTokens, words.size());
  }
  for (const BadWord& word : words) {
    if (std::visit([](const auto& each) { return each.empty(); }, word)) {
      refuse_param("bad_words", "bad_words holds an empty word");
    }
    if (const auto* text = std::get_if<std::string>(&word); text != nullptr && !is_utf8(*text)) {
      refuse_param("bad_words", "bad_words holds a word that is not valid UTF-8");
    }
  }
}

void check_filters(const Request& request) {
  check_not_negative("temperature", request.temperature);
  check_not_negative("top_k", request.top_k);
  check_between("top_p", request.top_p, 0.0, 1.0);
  check_between("min_p", request.min_p, 0.0, 1.0);
  check_positive("top_p_decay", request.top_p_decay);
  check_between("top_p_decay", request.top_p_decay, 0.0, 1.0);
  check_between("top_p_min", request.top_p_min, 0.0, 1.0);
  check_not_negative("top_p_reset_id", request.top_p_reset_id);
}

void check_penalties(const Request& request) {
  check_positive("repetition_penalty", request.repetition_penalty);
  check_not_negative("no_repeat_ngram_size", request.no_repeat_ngram_size);
  check_between("presence_penalty", request.presence_penalty, -2.0, 2.0);
  check_between("frequency_penalty", request.frequency_penalty, -2.0, 2.0);
  if (request.logit_bias) check_biases(*request.logit_bias);
  if (request.bad_words) check_bad_words(*request.bad_words);
}

void check_beams(const Request& request) {
  check_between("num_beams", request.num_beams, 1, kMaxBeams);
  check_not_negative("diversity_rate", request.diversity_rate);
  if (request.length_penalty && !std::isfinite(*request.length_penalty)) {
    refuse_param("length_penalty", "length_penalty must be finite, not {}", *request.length_penalty);
  }
}

}  // namespace

void check_request(const Request& request) {
  check_not_negative("max_tokens", request.max_tokens);
  check_not_negative("min_tokens", request.min_tokens);
  check_filters(request);
  check_penalties(request);
  check_beams(request);
  check_between("logprobs", request.logprobs, 0, kMaxAlternatives);
  check_between("n", request.n, 1, kMaxChoices);
  check_between("max_prompt_tokens", request.max_prompt_tokens, 1, std::numeric_limits<int>::max());
  check_not_negative("max_suffix_tokens", request.max_suffix_tokens);
  if (request.files.size() > kMaxFiles)
    refuse_param("files", "files may hold {} files, not {}", kMaxFiles, request.files.size());
  if (request.stop) check_stops(*request.stop);
  for (const std::string& name : request.switched_off) {
    if (std::ranges::count(kModelSettings, name, &ModelSetting::key) + std::ranges::count(kSwitchableFields, name) ==
        0) {
      refuse_param("switched_off", "{} is not a setting that can be switched off", name);
    }
  }
}

const char* sampling_field(const Request& request) {
  if (request.temperature) return *request.temperature > 0 ? "temperature" : nullptr;
  // Beside beams, a filter that keeps every token asks for nothing.
  const bool searches = request.num_beams > 1;
  if (request.top_k && !(searches && *request.top_k == 0)) return "top_k";
  if (request.top_p && !(searches && *request.top_p == 1)) return "top_p";
  return request.min_p > 0 ? "min_p" : nullptr;
}

}  // namespace unspool
