// Request fields as JSON: the one table that JSONL lines, flags and generation_config.json are all read through.

#include <algorithm>
#include <charconv>
#include <cmath>
#include <limits>
#include <nlohmann/json.hpp>

#include "base/fail.h"
#include "base/json.h"
#include "decoding/model_defaults.h"
#include "decoding/request_checks.h"
#include "decoding/unimplemented.h"
#include "unspool/request.h"

namespace unspool {
namespace {

using Kind = RequestField::Kind;

// Short, and in ASCII so that it can be cut anywhere.
std::string quote(const Json& value) {
  constexpr std::size_t kLongest = 60;
  const std::string text = value.dump(-1, ' ', true, Json::error_handler_t::replace);
  return text.size() <= kLongest ? text : text.substr(0, kLongest) + "...";
}

[[noreturn]] void refuse_value(std::string_view name, std::string_view expected, const Json& value) {
  refuse_param(std::string(name), "{} must be {}, not {}", name, expected, quote(value));
}

// Tables and spreadsheets write 16 as 16.0.
bool is_int(const Json& value) {
  if (!value.is_number()) return false;
  const auto number = value.get<double>();
  return number == std::trunc(number) && std::abs(number) <= std::numeric_limits<int>::max();
}

void read(std::string_view name, const Json& value, std::optional<int>& to) {
  if (!is_int(value)) refuse_value(name, "a whole number below 2^31", value);
  to = value.get<int>();
}

void read(std::string_view name, const Json& value, std::optional<std::uint64_t>& to) {
  if (!value.is_number_unsigned() && !(is_int(value) && value.get<int>() >= 0)) {
    refuse_value(name, "a whole number from 0 to 2^64 - 1", value);
  }
  to = value.get<std::uint64_t>();
}

void read(std::string_view name, const Json& value, std::optional<double>& to) {
  if (!value.is_number()) refuse_value(name, "a number", value);
  to = value.get<double>();
}

void read(std::string_view name, const Json& value, bool& to) {
  if (!value.is_boolean()) refuse_value(name, "true or false", value);
  to = value.get<bool>();
}

void read(std::string_view name, const Json& value, std::optional<std::vector<std::string>>& to) {
  to.emplace();
  for (const Json& item : value) {  // A single value iterates as a list of one.
    if (value.is_object() || !item.is_string()) refuse_value(name, "a string or an array of strings", value);
    to->push_back(item.get<std::string>());
  }
}

void read(std::string_view name, const Json& value, std::vector<TokenId>& to) {
  for (const Json& item : value) {
    if (value.is_object() || !is_int(item)) refuse_value(name, "a token id or an array of them", value);
    to.push_back(item.get<TokenId>());
  }
}

void read(std::string_view name, const Json& value, Prompt& to) {
  if (value.is_string()) {
    to = value.get<std::string>();
  } else if (value.is_array() && std::all_of(value.begin(), value.end(), is_int)) {
    read(name, value, to.emplace<std::vector<TokenId>>());
  } else {
    refuse_value(name, "a string or an array of token ids", value);
  }
}

template <auto Member>
void read_member(std::string_view name, const Json& value, Request& request) {
  read(name, value, request.*Member);
}

struct Field {
  RequestField about;
  void (*read)(std::string_view name, const Json& value, Request& request);
  /// Its key in generation_config.json, if it has one.
  std::string_view model_key;
};

constexpr auto kFields = std::to_array<Field>({
    {{"prompt", Kind::kPrompt, "Text, or an array of token ids"}, read_member<&Request::prompt>},
    {{"max_tokens", Kind::kInteger, "The most tokens to generate (default: the model's, or 128)"},
     read_member<&Request::max_tokens>,
     "max_new_tokens"},
    {{"ignore_eos", Kind::kBoolean, "Go on after the model's end token"}, read_member<&Request::ignore_eos>},
    {{"temperature", Kind::kNumber, "Sample at this temperature; 0 is greedy"},
     read_member<&Request::temperature>,
     "temperature"},
    {{"top_k", Kind::kInteger, "Sample among this many likeliest tokens; 0 is all"},
     read_member<&Request::top_k>,
     "top_k"},
    {{"top_p", Kind::kNumber, "Sample among the likeliest tokens that reach this probability"},
     read_member<&Request::top_p>,
     "top_p"},
    {{"seed", Kind::kInteger, "Makes sampling repeatable (default: random, and reported)"},
     read_member<&Request::seed>},
    {{"stop", Kind::kStrings, "End before this text; may be given several times"},
     read_member<&Request::stop>,
     "stop_strings"},
    {{"logprobs", Kind::kInteger, "Report log-probabilities, with this many alternatives (0 to 20)"},
     read_member<&Request::logprobs>},
    {{"echo", Kind::kBoolean, "Score the prompt too"}, read_member<&Request::echo>},
    {{"n", Kind::kInteger, "How many choices to return"}, read_member<&Request::n>, "num_return_sequences"},
});

bool is_neutral(const UnimplementedSetting& setting, const Json& value) {
  return value.is_null() || value == parse_json(setting.neutral, setting.key);
}

void set_field(Request& request, std::string_view name, const Json& value) {
  for (const Field& field : kFields) {
    if (field.about.name != name) continue;
    if (!value.is_null()) field.read(name, value, request);
    return;
  }
  const auto* const setting = std::ranges::find(kUnimplementedSettings, name, &UnimplementedSetting::field);
  if (setting == kUnimplementedSettings.end()) {
    refuse_param(std::string(name), "{} is not a request field that unspool implements", quote(Json(name)));
  }
  if (!is_neutral(*setting, value)) {
    refuse_param(std::string(name), "{} is not implemented: it can only be {}, not {}", name, setting->neutral,
                 quote(value));
  }
  if (!value.is_null()) request.switched_off.emplace(name);
}

// A word that is neither JSON nor a number such as ".5" stays a string, which its field then refuses by name.
Json word_to_json(const std::string& word) {
  try {
    return parse_json(word, "flag");
  } catch (const InputError&) {
    double number = 0;
    const char* const end = word.data() + word.size();
    const auto parsed = std::from_chars(word.data(), end, number);
    return parsed.ec == std::errc{} && parsed.ptr == end && std::isfinite(number) ? Json(number) : Json(word);
  }
}

}  // namespace

std::span<const RequestField> request_fields() {
  static const std::vector<RequestField> all = [] {
    std::vector<RequestField> fields;
    fields.reserve(kFields.size() + kUnimplementedSettings.size());
    for (const Field& field : kFields) fields.push_back(field.about);
    for (const UnimplementedSetting& setting : kUnimplementedSettings) {
      if (fields.back().name == setting.field()) continue;
      fields.push_back({setting.field(), Kind::kNeutralOnly, "Only its neutral value, which overrides the model's"});
    }
    return fields;
  }();
  return all;
}

void set_request_field(Request& request, std::string_view name, std::span<const std::string> words) {
  const auto fields = request_fields();
  const auto field = std::ranges::find(fields, name, &RequestField::name);
  if (field != fields.end() && field->kind == Kind::kStrings) {
    set_field(request, name, Json(Json::array_t(words.begin(), words.end())));
  } else if (words.size() == 1) {
    set_field(request, name, name == "prompt" ? Json(words[0]) : word_to_json(words[0]));
  } else {
    refuse_param(std::string(name), "{} takes one value, not {}", name, words.size());
  }
  check_request(request);
}

Request parse_request(std::string_view json, Request defaults) {
  const Json object = parse_json(json, "request");
  if (!object.is_object())
    refuse(R"(a request must be a JSON object such as {{"prompt":"Hello"}}, not {})", quote(object));
  for (auto item = object.begin(); item != object.end(); ++item) set_field(defaults, item.key(), item.value());
  if (defaults.prompt == Prompt{} && !object.contains("prompt")) refuse_param("prompt", "prompt is missing");
  check_request(defaults);
  return defaults;
}

ModelDefaults read_model_defaults(const Json& file, std::string origin) {
  ModelDefaults defaults{.origin = std::move(origin)};
  if (!file.is_object()) refuse("{}: must hold a JSON object, not {}", defaults.origin, quote(file));
  const auto find = [&](std::string_view key) -> const Json* {
    const auto value = file.find(key);
    return key.empty() || value == file.end() || value->is_null() ? nullptr : &*value;
  };
  const auto read_key = [&](std::string_view key, auto& to) {
    if (const Json* value = find(key)) read(key, *value, to);
  };
  try {
    for (const Field& field : kFields) {
      if (const Json* value = find(field.model_key)) field.read(field.model_key, *value, defaults.fields);
    }
    // Files written for other engines switch top-k off with -1.
    if (defaults.fields.top_k == -1) defaults.fields.top_k.reset();
    check_request(defaults.fields);
    read_key("do_sample", defaults.do_sample);
    read_key("max_length", defaults.max_length);
    read_key("eos_token_id", defaults.end_tokens);
  } catch (const InputError& error) {
    refuse("{}: {}", defaults.origin, error.what());
  }
  for (const UnimplementedSetting& setting : kUnimplementedSettings) {
    const Json* value = find(setting.key);
    if (value != nullptr && !is_neutral(setting, *value)) defaults.unimplemented.push_back({setting, quote(*value)});
  }
  return defaults;
}

}  // namespace unspool
