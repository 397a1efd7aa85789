#include "decoding/request_checks.h"

#include <utf8proc.h>

#include <algorithm>
#include <cmath>

#include "backend/step.h"
#include "base/fail.h"
#include "decoding/unimplemented.h"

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

}  // namespace

void check_request(const Request& request) {
  check_not_negative("max_tokens", request.max_tokens);
  check_not_negative("temperature", request.temperature);
  check_not_negative("top_k", request.top_k);
  check_between("top_p", request.top_p, 0.0, 1.0);
  check_between("logprobs", request.logprobs, 0, kMaxAlternatives);
  check_between("n", request.n, 1, kMaxChoices);
  if (request.stop) check_stops(*request.stop);
  for (const std::string& name : request.switched_off) {
    if (std::ranges::count(kUnimplementedSettings, name, &UnimplementedSetting::field) == 0) {
      refuse_param("switched_off", "{} is not a setting that can be switched off", name);
    }
  }
}

}  // namespace unspool
