#include "request/checks.h"

#include <algorithm>
#include <cmath>

#include "backend/step.h"
#include "base/fail.h"
#include "base/utf8.h"
#include "request/fields.h"
#include "request/grammar/answer.h"

namespace unspool {
namespace {

void check_range(std::string_view field, double value, const Field::Range& range) {
  const bool is_too_small = range.is_positive && !(value > 0 && std::isfinite(value));
  if (!is_too_small && std::isfinite(value) && value >= range.least && value <= range.most) return;
  const std::string expected = is_too_small                 ? "above 0"
                               : std::isfinite(range.most)  ? fmt::format("between {} and {}", range.least, range.most)
                               : std::isfinite(range.least) ? fmt::format("{} or more", range.least)
                                                            : "finite";
  refuse_param(std::string(field), "{} must be {}, not {}", field, expected, value);
}

bool is_utf8(std::string_view bytes) { return text::valid_prefix_size(bytes) == bytes.size(); }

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
  for (const auto& [token, bias] : biases) check_range("logit_bias", bias, {-100, 100});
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

}  // namespace

void check_request(const Request& request) {
  for (const Field& field : field_table()) {
    if (const std::optional<double> value = field.access.number(request))
      check_range(field.about.name, *value, field.range);
  }
  grammar::constraint_field(request);
  if (request.logit_bias) check_biases(*request.logit_bias);
  if (request.bad_words) check_bad_words(*request.bad_words);
  if (request.files.size() > kMaxFiles)
    refuse_param("files", "files may hold {} files, not {}", kMaxFiles, request.files.size());
  if (request.stop) check_stops(*request.stop);
  if (request.stop_token_ids && request.stop_token_ids->size() > kMaxStopTokens) {
    refuse_param("stop_token_ids", "stop_token_ids may hold {} tokens, not {}", kMaxStopTokens,
                 request.stop_token_ids->size());
  }
  if (request.allowed_token_ids && request.allowed_token_ids->empty()) {
    refuse_param("allowed_token_ids", "allowed_token_ids is empty, which leaves no token to generate");
  }
  if (constexpr std::size_t kMostBytes = 1024; request.cache_salt.size() > kMostBytes) {
    refuse_param("cache_salt", "cache_salt may have {} bytes, not {}", kMostBytes, request.cache_salt.size());
  }
  for (const std::string& name : request.switched_off) {
    if (std::ranges::count(kModelSettings, name, &ModelSetting::key) + std::ranges::count(kSwitchableFields, name) ==
        0) {
      refuse_param("switched_off", "{} is not a setting that can be switched off", name);
    }
  }
}

}  // namespace unspool
