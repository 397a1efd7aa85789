// Reads a request from JSON, or from the words of a command line.

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "base/fail.h"
#include "request/checks.h"
#include "request/fields.h"
#include "request/json_values.h"
#include "request/sampling_fields.h"

namespace unspool {
namespace {

using Kind = RequestField::Kind;

void set_field(Request& request, std::string_view name, const Json& value) {
  if (const Field* field = find_field(name)) {
    if (!value.is_null()) field->access.read(name, value, request);
    return;
  }
  const auto* const setting = std::ranges::find(kModelSettings, name, &ModelSetting::key);
  if (setting == kModelSettings.end()) {
    refuse_param(std::string(name), "{} is not a request field that unspool implements", quote_value(Json(name)));
  }
  if (!is_neutral(*setting, value)) {
    refuse_param(std::string(name), "{} is not implemented as a request field: it can only be {}, not {}", name,
                 setting->neutral, quote_value(value));
  }
  if (!value.is_null()) request.switched_off.emplace(name);
}

void set_ordered_field(Request& request, std::string_view name, const OrderedJson& value) {
  const Field* field = find_field(name);
  if (field == nullptr || field->about.kind != Kind::kJson) return set_field(request, name, Json(value));
  if (!value.is_null()) field->access.read_ordered(name, value, request);
}

/// A bare word, such as auto, is a string.
OrderedJson json_of_flag(std::string_view name, const std::string& word) {
  try {
    return parse_ordered_json(word, name);
  } catch (const InputError& error) {
    if (word.find_first_of("[{") == std::string::npos) return word;
    throw InputError(error.what(), std::string(name));
  }
}

}  // namespace

std::string_view RequestField::placeholder() const {
  switch (kind) {
    case Kind::kInteger: return "N";
    case Kind::kNumber: return "NUMBER";
    case Kind::kIds: return "ID";
    case Kind::kBiases: return "ID=BIAS";
    case Kind::kFiles: return "NAME=TEXT";
    case Kind::kJson: return "JSON";
    case Kind::kPrompt:
    case Kind::kText:
    case Kind::kStrings:
    case Kind::kWords: return "TEXT";
    case Kind::kBoolean:
    case Kind::kSwitch:
    case Kind::kNeutralOnly:
    case Kind::kKeyword: break;
  }
  return "VALUE";
}

std::span<const RequestField> request_fields() {
  static const std::vector<RequestField> all = [] {
    std::vector<RequestField> fields;
    fields.reserve(field_table().size() + kModelSettings.size());
    for (const Field& field : field_table()) fields.push_back(field.about);
    for (const ModelSetting& setting : kModelSettings) {
      fields.push_back({setting.key, Kind::kNeutralOnly, "Only its neutral value, which overrides the model's"});
    }
    return fields;
  }();
  return all;
}

void set_request_field(Request& request, std::string_view name, std::span<const std::string> words) {
  const Field* field = find_field(name);
  const RequestField about = field != nullptr ? field->about : RequestField{name, Kind::kNeutralOnly};
  if (words.size() != 1 && !about.repeats()) {
    refuse_param(std::string(name), "{} takes one value, not {}", name, words.size());
  }
  if (about.kind == Kind::kJson) {
    set_ordered_field(request, name, json_of_flag(name, words.front()));
  } else {
    set_field(request, name, value_of_words(about, words));
  }
  check_request(request);
}

Request parse_request(std::string_view json, Request defaults) {
  const OrderedJson object = parse_ordered_json(json, "request");
  if (!object.is_object()) {
    refuse(R"(a request must be a JSON object such as {{"prompt":"Hello"}}, not {})", quote_value(Json(object)));
  }
  // Where the object and the defaults disagree between beams and either sampling or healing, the object wins.
  Request own;
  for (const Field& field : field_table()) {
    const std::string_view name = field.about.name;
    if (field.use == Field::Use::kAlways && name != "temperature" && name != "num_beams" && name != "token_healing")
      continue;
    if (const auto value = object.find(name); value != object.end()) set_ordered_field(own, name, *value);
  }
  // So does a constraint of its own over one of the defaults.
  constexpr std::array kConstraints{"json_schema", "regex", "choice", "grammar"};
  const bool constrains = std::ranges::any_of(kConstraints, [&](const char* name) {
    const auto value = object.find(name);
    return value != object.end() && !value->is_null();
  });
  if (constrains) {
    for (const char* name : kConstraints) find_field(name)->access.clear(defaults);
  }
  if ((constrains || excludes_beams(own)) && defaults.num_beams > 1) defaults.num_beams.reset();
  if (own.num_beams > 1) {
    clear_sampling(defaults);
    defaults.token_healing.reset();
  }
  for (auto item = object.begin(); item != object.end(); ++item) set_ordered_field(defaults, item.key(), item.value());
  if (defaults.prompt == Prompt{} && defaults.messages.empty() && !object.contains("prompt")) {
    refuse_param("prompt", "prompt is missing");
  }
  check_request(defaults);
  return defaults;
}

}  // namespace unspool
