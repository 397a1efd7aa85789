// The table of request fields. A sampling field is a row here, which ties its member of Request to its member of
// SamplingParams. Flags, JSON, Python, its checks and the model's default all follow from the row.

#include "request/fields.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <type_traits>

#include "request/chat/chat_fields.h"
#include "request/checks.h"
#include "request/json_values.h"

namespace unspool {
namespace {

using Kind = RequestField::Kind;
using Use = Field::Use;

constexpr Field::Range kNotNegative{.least = 0};
constexpr Field::Range kFraction{.least = 0, .most = 1};

template <class T>
std::optional<double> number_in(const T& value) {
  if constexpr (std::is_same_v<T, std::optional<int>> || std::is_same_v<T, std::optional<double>>) return value;
  return std::nullopt;
}

template <auto Member>
constexpr Field::Access member() {
  return {.read = [](std::string_view name, const Json& value, Request& to) { read_value(name, value, to.*Member); },
          .is_set = [](const Request& request) { return request.*Member != Request{}.*Member; },
          .clear = [](Request& request) { request.*Member = Request{}.*Member; },
          .number = [](const Request& request) { return number_in(request.*Member); }};
}

template <auto Member, auto Param>
constexpr Field::Access param() {
  Field::Access access = member<Member>();
  access.write = [](double value, SamplingParams& params) {
    params.*Param = static_cast<std::remove_reference_t<decltype(params.*Param)>>(value);
  };
  access.neutral = SamplingParams{}.*Param;
  return access;
}

/// For Kind::kJson, whose reader gets the keys in the order in which they were written.
template <auto Member>
constexpr Field::Access ordered(decltype(Field::Access::read_ordered) read) {
  return {.read = nullptr,
          .is_set = [](const Request& request) { return request.*Member != Request{}.*Member; },
          .clear = [](Request& request) { request.*Member = Request{}.*Member; },
          .number = [](const Request&) { return std::optional<double>(); },
          .read_ordered = read};
}

/// Some clients send a schema as the text of its JSON.
void read_json_schema(std::string_view /*name*/, const OrderedJson& value, Request& to) {
  to.json_schema = value.is_string() ? value.get<std::string>() : value.dump();
}

constexpr auto kFields = std::to_array<Field>({
    {.about = {"prompt", Kind::kPrompt, "Text, or an array of token ids"}, .access = member<&Request::prompt>()},
    {.about = {"max_tokens", Kind::kInteger,
               "The most tokens to generate (default: the model's, or 128 to continue a text)"},
     .access = member<&Request::max_tokens>(),
     .range = kNotNegative,
     .in_model = {"max_new_tokens"}},
    {.about = {"ignore_eos", Kind::kBoolean, "Go on after the model's end token"},
     .access = member<&Request::ignore_eos>()},
    {.about = {"temperature", Kind::kNumber, "Sample at this temperature; 0 is greedy"},
     .access = member<&Request::temperature>(),
     .range = kNotNegative,
     .in_model = {"temperature"}},
    {.about = {"top_k", Kind::kInteger, "Sample among this many likeliest tokens; 0 is all"},
     .access = param<&Request::top_k, &SamplingParams::top_k>(),
     .range = kNotNegative,
     .in_model = {"top_k"},
     .use = Use::kFilter},
    {.about = {"top_p", Kind::kNumber, "Sample among the likeliest tokens that reach this probability"},
     .access = param<&Request::top_p, &SamplingParams::top_p>(),
     .range = kFraction,
     .in_model = {"top_p"},
     .use = Use::kFilter},
    {.about = {"seed", Kind::kInteger, "Makes sampling repeatable (default: random, and reported)"},
     .access = member<&Request::seed>()},
    {.about = {"stop", Kind::kStrings, "End before this text; may be given several times"},
     .access = member<&Request::stop>(),
     .in_model = {"stop_strings"}},
    {.about = {"stop_token_ids", Kind::kIds, "End at this token too; may be given several times"},
     .access = member<&Request::stop_token_ids>()},
    {.about = {"skip_special_tokens", Kind::kSwitch, "With false, the text has the names of special tokens"},
     .access = member<&Request::skip_special_tokens>()},
    {.about = {"logprobs", Kind::kInteger, "Report log-probabilities, with this many alternatives (0 to 20)"},
     .access = member<&Request::logprobs>(),
     .range = {0, kMaxAlternatives}},
    {.about = {"echo", Kind::kBoolean, "Score the prompt too"}, .access = member<&Request::echo>()},
    {.about = {"n", Kind::kInteger, "How many choices to return: samples, or the best beams"},
     .access = member<&Request::n>(),
     .range = {1, kMaxChoices},
     .in_model = {"num_return_sequences"}},
    {.about = {"min_tokens", Kind::kInteger, "Allow no end token before this many tokens"},
     .access = member<&Request::min_tokens>(),
     .range = kNotNegative,
     .in_model = {"min_new_tokens", "0"}},
    {.about = {"min_p", Kind::kNumber, "Sample among tokens at least this times as likely as the likeliest"},
     .access = param<&Request::min_p, &SamplingParams::min_p>(),
     .range = kFraction,
     .in_model = {"min_p", "0", Acts::kWhenSampling},
     .use = Use::kFilter},
    {.about = {"top_p_decay", Kind::kNumber, "Multiply top_p by this after each token"},
     .access = param<&Request::top_p_decay, &SamplingParams::top_p_decay>(),
     .range = {.least = 0, .most = 1, .is_positive = true},
     .use = Use::kWhenSampling},
    {.about = {"top_p_min", Kind::kNumber, "The lowest that top_p decays to"},
     .access = param<&Request::top_p_min, &SamplingParams::top_p_min>(),
     .range = kFraction,
     .use = Use::kWhenSampling},
    {.about = {"top_p_reset_id", Kind::kInteger, "The token that restores top_p"},
     .access = param<&Request::top_p_reset_id, &SamplingParams::top_p_reset>(),
     .range = kNotNegative,
     .use = Use::kWhenSampling},
    {.about = {"repetition_penalty", Kind::kNumber, "Above 1, discourages tokens of the prompt and the output"},
     .access = param<&Request::repetition_penalty, &SamplingParams::repetition_penalty>(),
     .range = {.is_positive = true},
     .in_model = {"repetition_penalty", "1"}},
    {.about = {"no_repeat_ngram_size", Kind::kInteger, "Never repeat a run of this many tokens; 0 is off"},
     .access = param<&Request::no_repeat_ngram_size, &SamplingParams::no_repeat_ngram_size>(),
     .range = kNotNegative,
     .in_model = {"no_repeat_ngram_size", "0"}},
    {.about = {"presence_penalty", Kind::kNumber, "Subtracted from the logit of a token that was generated (-2 to 2)"},
     .access = param<&Request::presence_penalty, &SamplingParams::presence_penalty>(),
     .range = {-2, 2}},
    {.about = {"frequency_penalty", Kind::kNumber, "The same, for each time that it was generated (-2 to 2)"},
     .access = param<&Request::frequency_penalty, &SamplingParams::frequency_penalty>(),
     .range = {-2, 2}},
    {.about = {"logit_bias", Kind::kBiases, "Add to a token's logit (-100 to 100); may be given several times"},
     .access = member<&Request::logit_bias>()},
    {.about = {"bad_words", Kind::kWords,
               "Never generate this text, or ids such as [15,496]; may be given several times"},
     .access = member<&Request::bad_words>(),
     .in_model = {"bad_words_ids", "[]"}},
    {.about = {"allowed_token_ids", Kind::kIds, "Generate only these tokens; may be given several times"},
     .access = member<&Request::allowed_token_ids>()},
    {.about = {"num_beams", Kind::kInteger, "Search with this many beams (1 to 64)"},
     .access = member<&Request::num_beams>(),
     .range = {1, kMaxBeams},
     .in_model = {"num_beams", "1", Acts::kUnlessRequestSamples}},
    {.about = {"length_penalty", Kind::kNumber, "Divide a beam's score by its length to this power (default: 1)"},
     .access = member<&Request::length_penalty>(),
     .in_model = {"length_penalty", "1", Acts::kWithBeams}},
    {.about = {"early_stopping", Kind::kKeyword, "When a search with enough finished beams ends: true, false or never"},
     .access = member<&Request::early_stopping>(),
     .in_model = {"early_stopping", "false", Acts::kWithBeams}},
    {.about = {"diversity_rate", Kind::kNumber, "Rank a beam's k-th continuation lower by k times this"},
     .access = member<&Request::diversity_rate>(),
     .range = kNotNegative},
    {.about = {"truncate", Kind::kBoolean, "Cut a prompt that is too long, instead of refusing it"},
     .access = member<&Request::truncate>()},
    {.about = {"suffix", Kind::kText, "The text after the cursor: fill in the middle"},
     .access = member<&Request::suffix>()},
    {.about = {"files", Kind::kFiles, "Text of another file, least important first; may be given several times"},
     .access = member<&Request::files>()},
    {.about = {"filename", Kind::kText, "The current file's name, which follows the other files"},
     .access = member<&Request::filename>()},
    {.about = {"token_healing", Kind::kSwitch, "Go on well from a prompt that ends inside what would be one token"},
     .access = member<&Request::token_healing>(),
     .in_model = {"token_healing", "false"}},
    {.about = {"max_prompt_tokens", Kind::kInteger,
               "Refuse a longer prompt or, with truncate, trim it around the cursor"},
     .access = member<&Request::max_prompt_tokens>(),
     .range = {1, std::numeric_limits<int>::max()}},
    {.about = {"max_suffix_tokens", Kind::kInteger, "With truncate, keep no more of the suffix"},
     .access = member<&Request::max_suffix_tokens>(),
     .range = kNotNegative},
    {.about = {"fill_cache", Kind::kBoolean, "With max_tokens 0, compute the prompt for the prefix cache"},
     .access = member<&Request::fill_cache>()},
    {.about = {"cache_salt", Kind::kText, "Share cached prompts and drafts only with requests that give the same"},
     .access = member<&Request::cache_salt>()},
    {.about = {"messages", Kind::kJson, "A conversation, as in OpenAI's chat API, in place of a prompt"},
     .access = ordered<&Request::messages>(read_messages)},
    {.about = {"tools", Kind::kJson, "The functions that a reply may call, as in OpenAI's chat API"},
     .access = ordered<&Request::tools>(read_tools)},
    {.about = {"tool_choice", Kind::kJson, "auto, none, required, or an object that names the tool to call"},
     .access = ordered<&Request::tool_choice>(read_tool_choice)},
    {.about = {"parallel_tool_calls", Kind::kSwitch, "With false, a reply has at most one call"},
     .access = member<&Request::parallel_tool_calls>()},
    {.about = {"chat_template_kwargs", Kind::kJson, "An object of further variables for the chat template"},
     .access = ordered<&Request::chat_template_kwargs>(read_chat_template_kwargs)},
    {.about = {"continue_final_message", Kind::kBoolean, "Go on with the last message, instead of starting a reply"},
     .access = member<&Request::continue_final_message>()},
    {.about = {"json_schema", Kind::kJson, "Generate JSON that is valid under this schema"},
     .access = ordered<&Request::json_schema>(read_json_schema)},
    {.about = {"regex", Kind::kText, "Generate text that matches this pattern"}, .access = member<&Request::regex>()},
    {.about = {"choice", Kind::kStrings, "Generate one of these texts; may be given several times"},
     .access = member<&Request::choice>()},
    {.about = {"grammar", Kind::kText, "Generate text that follows this GBNF grammar"},
     .access = member<&Request::grammar>()},
});

}  // namespace

std::span<const Field> field_table() { return kFields; }

const Field* find_field(std::string_view name) {
  const auto* const field = std::ranges::find(kFields, name, [](const Field& each) { return each.about.name; });
  return field == kFields.end() ? nullptr : field;
}

bool overrides(const Request& request, std::string_view field) {
  const Field* known = find_field(field);
  return (known != nullptr && known->access.is_set(request)) || request.switched_off.contains(std::string(field));
}

bool is_neutral(const ModelSetting& setting, const Json& value) {
  return value.is_null() || value == parse_json(setting.neutral, setting.key);
}

}  // namespace unspool
