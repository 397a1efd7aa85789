#include "request/fields.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/fail.h"
#include "request/checks.h"
#include "request/json_values.h"

namespace unspool {
namespace {

using Kind = RequestField::Kind;

template <auto Member>
constexpr Field::Access kMember{
    .read = [](std::string_view name, const Json& value, Request& to) { read_value(name, value, to.*Member); },
    .is_set = [](const Request& request) { return request.*Member != Request{}.*Member; }};

constexpr auto kFields = std::to_array<Field>({
    {{"prompt", Kind::kPrompt, "Text, or an array of token ids"}, kMember<&Request::prompt>},
    {{"max_tokens", Kind::kInteger, "The most tokens to generate (default: the model's, or 128)"},
     kMember<&Request::max_tokens>,
     {"max_new_tokens"}},
    {{"ignore_eos", Kind::kBoolean, "Go on after the model's end token"}, kMember<&Request::ignore_eos>},
    {{"temperature", Kind::kNumber, "Sample at this temperature; 0 is greedy"},
     kMember<&Request::temperature>,
     {"temperature"}},
    {{"top_k", Kind::kInteger, "Sample among this many likeliest tokens; 0 is all"},
     kMember<&Request::top_k>,
     {"top_k"}},
    {{"top_p", Kind::kNumber, "Sample among the likeliest tokens that reach this probability"},
     kMember<&Request::top_p>,
     {"top_p"}},
    {{"seed", Kind::kInteger, "Makes sampling repeatable (default: random, and reported)"}, kMember<&Request::seed>},
    {{"stop", Kind::kStrings, "End before this text; may be given several times"},
     kMember<&Request::stop>,
     {"stop_strings"}},
    {{"logprobs", Kind::kInteger, "Report log-probabilities, with this many alternatives (0 to 20)"},
     kMember<&Request::logprobs>},
    {{"echo", Kind::kBoolean, "Score the prompt too"}, kMember<&Request::echo>},
    {{"n", Kind::kInteger, "How many choices to return: samples, or the best beams"},
     kMember<&Request::n>,
     {"num_return_sequences"}},
    {{"min_tokens", Kind::kInteger, "Allow no end token before this many tokens"},
     kMember<&Request::min_tokens>,
     {"min_new_tokens", "0"}},
    {{"min_p", Kind::kNumber, "Sample among tokens at least this times as likely as the likeliest"},
     kMember<&Request::min_p>,
     {"min_p", "0", Acts::kWhenSampling}},
    {{"top_p_decay", Kind::kNumber, "Multiply top_p by this after each token"}, kMember<&Request::top_p_decay>},
    {{"top_p_min", Kind::kNumber, "The lowest that top_p decays to"}, kMember<&Request::top_p_min>},
    {{"top_p_reset_id", Kind::kInteger, "The token that restores top_p"}, kMember<&Request::top_p_reset_id>},
    {{"repetition_penalty", Kind::kNumber, "Above 1, discourages tokens of the prompt and the output"},
     kMember<&Request::repetition_penalty>,
     {"repetition_penalty", "1"}},
    {{"no_repeat_ngram_size", Kind::kInteger, "Never repeat a run of this many tokens; 0 is off"},
     kMember<&Request::no_repeat_ngram_size>,
     {"no_repeat_ngram_size", "0"}},
    {{"presence_penalty", Kind::kNumber, "Subtracted from the logit of a token that was generated (-2 to 2)"},
     kMember<&Request::presence_penalty>},
    {{"frequency_penalty", Kind::kNumber, "The same, for each time that it was generated (-2 to 2)"},
     kMember<&Request::frequency_penalty>},
    {{"logit_bias", Kind::kBiases, "Add to a token's logit (-100 to 100); may be given several times"},
     kMember<&Request::logit_bias>},
    {{"bad_words", Kind::kWords, "Never generate this text, or ids such as [15,496]; may be given several times"},
     kMember<&Request::bad_words>,
     {"bad_words_ids", "[]"}},
    {{"num_beams", Kind::kInteger, "Search with this many beams (1 to 64)"},
     kMember<&Request::num_beams>,
     {"num_beams", "1", Acts::kUnlessRequestSamples}},
    {{"length_penalty", Kind::kNumber, "Divide a beam's score by its length to this power (default: 1)"},
     kMember<&Request::length_penalty>,
     {"length_penalty", "1", Acts::kWithBeams}},
    {{"early_stopping", Kind::kKeyword, "When a search with enough finished beams ends: true, false or never"},
     kMember<&Request::early_stopping>,
     {"early_stopping", "false", Acts::kWithBeams}},
    {{"diversity_rate", Kind::kNumber, "Rank a beam's k-th continuation lower by k times this"},
     kMember<&Request::diversity_rate>},
    {{"truncate", Kind::kBoolean, "Cut a prompt that is too long, instead of refusing it"},
     kMember<&Request::truncate>},
    {{"suffix", Kind::kText, "The text after the cursor: fill in the middle"}, kMember<&Request::suffix>},
    {{"files", Kind::kFiles, "Text of another file, least important first; may be given several times"},
     kMember<&Request::files>},
    {{"filename", Kind::kText, "The current file's name, which follows the other files"}, kMember<&Request::filename>},
    {{"token_healing", Kind::kSwitch, "Go on well from a prompt that ends inside what would be one token"},
     kMember<&Request::token_healing>,
     {"token_healing", "false"}},
    {{"max_prompt_tokens", Kind::kInteger, "Refuse a longer prompt or, with truncate, trim it around the cursor"},
     kMember<&Request::max_prompt_tokens>},
    {{"max_suffix_tokens", Kind::kInteger, "With truncate, keep no more of the suffix"},
     kMember<&Request::max_suffix_tokens>},
    {{"fill_cache", Kind::kBoolean, "With max_tokens 0, compute the prompt for the prefix cache"},
     kMember<&Request::fill_cache>},
});

const Field* find_field(std::string_view name) {
  const auto* const field = std::ranges::find(kFields, name, [](const Field& each) { return each.about.name; });
  return field == kFields.end() ? nullptr : field;
}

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

}  // namespace

std::span<const Field> field_table() { return kFields; }

bool overrides(const Request& request, std::string_view field) {
  const Field* known = find_field(field);
  return (known != nullptr && known->access.is_set(request)) || request.switched_off.contains(std::string(field));
}

bool is_neutral(const ModelSetting& setting, const Json& value) {
  return value.is_null() || value == parse_json(setting.neutral, setting.key);
}

std::string_view RequestField::placeholder() const {
  switch (kind) {
    case Kind::kInteger: return "N";
    case Kind::kNumber: return "NUMBER";
    case Kind::kBiases: return "ID=BIAS";
    case Kind::kFiles: return "NAME=TEXT";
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
    fields.reserve(kFields.size() + kModelSettings.size());
    for (const Field& field : kFields) fields.push_back(field.about);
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
  set_field(request, name, value_of_words(about, words));
  check_request(request);
}

Request parse_request(std::string_view json, Request defaults) {
  const Json object = parse_json(json, "request");
  if (!object.is_object()) {
    refuse(R"(a request must be a JSON object such as {{"prompt":"Hello"}}, not {})", quote_value(object));
  }
  // Where the object and the defaults disagree between sampling and beams, the object wins.
  Request own;
  for (const char* name : {"temperature", "top_k", "top_p", "min_p", "num_beams"}) {
    if (const auto value = object.find(name); value != object.end()) set_field(own, name, *value);
  }
  if (sampling_field(own) != nullptr) defaults.num_beams.reset();
  if (own.num_beams > 1) {
    defaults.temperature = defaults.top_p = defaults.min_p = std::nullopt;
    defaults.top_k.reset();
  }
  for (auto item = object.begin(); item != object.end(); ++item) set_field(defaults, item.key(), item.value());
  if (defaults.prompt == Prompt{} && !object.contains("prompt")) refuse_param("prompt", "prompt is missing");
  check_request(defaults);
  return defaults;
}

}  // namespace unspool
