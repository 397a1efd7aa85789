// The fields of other servers' requests. Those that cannot change a result, such as user, cache_prompt and id_slot,
// have no row. Nor do those that only tune a field which is refused, such as mirostat_tau and dry_base.

#include "server/protocols/peer_fields.h"

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>
#include <span>
#include <utility>

#include "base/fail.h"
#include "request/sampling_fields.h"
#include "server/protocols/constraint_fields.h"

namespace unspool::server {
namespace {

/// A value of a peer's field, and what decides whether it would act.
struct PeerValue {
  const OrderedJson& value;
  const Request& request;
  const Engine& engine;
};

/// Another name for a request field.
struct Alias {
  std::string_view name;
  std::string_view field;
  /// The peer's default as JSON, which gives way to the field itself.
  std::string_view neutral;
};

/// A field that is refused unless it would change nothing.
struct PeerField {
  std::string_view name;
  /// As JSON.
  std::string_view neutral = "null";
  /// What to send in its place.
  std::string_view instead;
  /// Finds further cases in which it changes nothing.
  bool (*is_idle)(const PeerValue&) = nullptr;
  /// The protocols that do follow it, as bits.
  unsigned followed_by = 0;
};

constexpr unsigned bit_of(Protocol protocol) { return 1U << static_cast<unsigned>(protocol); }
constexpr unsigned kByOpenAi = bit_of(Protocol::kOpenAi);
constexpr unsigned kByInfill = bit_of(Protocol::kInfill);
constexpr unsigned kByChat = bit_of(Protocol::kChat);
constexpr unsigned kByAnthropic = bit_of(Protocol::kAnthropic);
constexpr unsigned kByChats = kByChat | bit_of(Protocol::kResponses) | kByAnthropic;

template <int Most>
bool is_at_most(const PeerValue& given) {
  return given.value.is_number() && given.value.get<double>() <= Most;
}

bool is_false(const PeerValue& given) { return given.value == false; }

bool is_negative(const PeerValue& given) { return given.value.is_number() && given.value.get<double>() < 0; }

bool is_count_of_choices(const PeerValue& given) { return given.value == OrderedJson(given.request.n.value_or(1)); }

bool limits_no_penalty(const PeerValue& given) {
  const Request& request = given.request;
  const bool penalises = request.repetition_penalty.value_or(1) != 1 || request.presence_penalty.value_or(0) != 0 ||
                         request.frequency_penalty.value_or(0) != 0;
  return !penalises || (given.value.is_number() && given.value.get<double>() >= given.engine.info().context);
}

bool adds_no_tokens(const PeerValue& given) {
  const std::optional<Tokenizer>& tokenizer = given.engine.tokenizer();
  return given.value.is_boolean() && (!tokenizer || tokenizer->encode("").empty());
}

bool has_no_raw_prompt(const PeerValue& given) {
  return !given.value.contains("raw_prompt") || given.value.at("raw_prompt").is_null();
}

bool goes_with_continuing(const PeerValue& given) { return is_false(given) && given.request.continue_final_message; }

bool separates_reasoning(const PeerValue& given) { return given.value == "deepseek"; }

bool warms_no_cache(const PeerValue& given) {
  return !given.value.contains("prewarm") || given.value.at("prewarm") != true;
}

// Claude Code sends an edit that keeps everything.
bool edits_nothing(const PeerValue& given) {
  if (given.value.empty()) return true;
  if (!given.value.contains("edits")) return false;
  const OrderedJson& edits = given.value.at("edits");
  return std::all_of(edits.begin(), edits.end(), [](const OrderedJson& edit) {
    return edit.contains("keep") && (edit.at("keep") == "all" || edit.at("keep") == OrderedJson{{"type", "all"}});
  });
}

constexpr auto kAliases = std::to_array<Alias>({
    {"max_completion_tokens", "max_tokens", "null"},
    {"max_output_tokens", "max_tokens", "null"},
    {"stop_sequences", "stop", "[]"},
    {"n_predict", "max_tokens", "-1"},
    {"n_cmpl", "n", "1"},
    {"repeat_penalty", "repetition_penalty", "1"},
});

constexpr auto kPeerFields = std::to_array<PeerField>({
    // Those that only some routes follow.
    {.name = "prompt",
     .neutral = R"("")",
     .instead = "segments.prefix",
     .followed_by = kByOpenAi | kByInfill | kByChats},
    {.name = "stream", .neutral = "false", .followed_by = kByOpenAi | kByInfill | kByChats},
    {.name = "suffix", .neutral = R"("")", .followed_by = kByOpenAi},
    {.name = "echo", .neutral = "false", .followed_by = kByOpenAi},
    {.name = "logprobs", .neutral = "0", .is_idle = is_false, .followed_by = kByOpenAi | kByChat},
    {.name = "best_of", .neutral = "1", .is_idle = is_count_of_choices, .followed_by = kByOpenAi},
    {.name = "return_token_ids", .neutral = "false", .followed_by = kByOpenAi},
    {.name = "return_tokens", .neutral = "false", .followed_by = kByOpenAi},
    {.name = "input_prefix", .neutral = R"("")", .followed_by = kByInfill},
    {.name = "input_suffix", .neutral = R"("")", .followed_by = kByInfill},
    {.name = "input_extra", .neutral = "[]", .followed_by = kByInfill},
    {.name = "n_indent", .neutral = "0", .followed_by = kByInfill},
    {.name = "t_max_predict_ms", .neutral = "0", .is_idle = is_at_most<0>, .followed_by = kByInfill},
    {.name = "response_fields", .neutral = "[]", .followed_by = kByInfill},
    {.name = "messages",
     .neutral = "[]",
     .instead = "it to /v1/chat/completions",
     .followed_by = kByChat | kByAnthropic},
    {.name = "tools", .neutral = "[]", .followed_by = kByChats},
    {.name = "top_logprobs", .neutral = "0", .instead = "logprobs to /v1/completions", .followed_by = kByChat},
    {.name = "reasoning_effort", .neutral = R"("none")", .followed_by = kByChats},
    // OpenAI's.
    {"functions", "[]", "tools"},
    // vLLM's, with those of its earlier versions.
    {"use_beam_search", "false", "num_beams"},
    {"prompt_logprobs", "null", "echo and logprobs"},
    {"logprob_token_ids", "[]"},
    {"return_tokens_as_token_ids", "false", "return_token_ids"},
    {"include_stop_str_in_output", "false"},
    {"truncate_prompt_tokens", "null", "truncate and max_prompt_tokens"},
    {"add_special_tokens", "true", "a prompt of token ids without this field", adds_no_tokens, kByChats},
    {"prompt_embeds", "[]"},
    {"structural_tag", R"("")"},
    {"logits_processors", "[]"},
    {"repetition_detection", "{}"},
    {"thinking_token_budget", "-1"},
    {"watermarking", "false"},
    {"vllm_xargs", "{}"},
    {"kv_transfer_params", "{}"},
    {"ec_transfer_params", "{}"},
    // llama.cpp's, likewise.
    {"mirostat", "0"},
    {"dynatemp_range", "0", "", is_at_most<0>},
    {"top_n_sigma", "-1", "", is_at_most<0>},
    {"xtc_probability", "0"},
    {"tfs_z", "1"},
    {"adaptive_target", "-1", "", is_negative},
    {"min_keep", "0", "", is_at_most<1>},
    {"dry_multiplier", "0"},
    {"repeat_last_n", "-1", "", limits_no_penalty},
    {"n_probs", "0", "logprobs to /v1/completions"},
    {"post_sampling_probs", "false"},
    {"preserved_tokens", "[]", "skip_special_tokens"},
    {"reasoning_budget_tokens", "-1"},
    {"lora", "[]"},
    {"image_data", "[]"},
    {"system_prompt", R"("")"},
    // Tabby's.
    {"debug_options", "{}", "", has_no_raw_prompt},
});

/// These mean nothing on the other routes.
constexpr auto kChatPeerFields = std::to_array<PeerField>({
    // OpenAI's.
    {"prompt", R"("")", "the conversation"},
    {"function_call", R"("none")", "tool_choice"},
    {"modalities", R"(["text"])"},
    {"audio"},
    {"web_search_options"},
    {"moderation"},
    {"verbosity", R"("medium")"},
    {"previous_response_id", "null", "the whole conversation, since no response is stored"},
    {"conversation", "null", "the whole conversation, since none is stored"},
    {"background", "false"},
    {"truncation", R"("disabled")"},
    {"prompt_cache_options", "{}", "", warms_no_cache},
    {"context_management", "null", "", edits_nothing},
    // Anthropic's.
    {"container"},
    {"mcp_servers", "[]"},
    {"compaction"},
    {"resumption"},
    {"thread"},
    // vLLM's and llama.cpp's.
    {"add_generation_prompt", "true", "continue_final_message", goes_with_continuing},
    {"add_special_tokens", "false", "", adds_no_tokens},
    {"chat_template", "null", "it with the server's --chat-template"},
    {"documents", "[]", "them in chat_template_kwargs"},
    {"reasoning_format", R"("auto")", "", separates_reasoning},
    {"thinking_forced_open", "false"},
    {"parse_tool_calls", "true"},
});

bool is_chat(Protocol protocol) { return (bit_of(protocol) & kByChats) != 0; }

/// Whether the protocol has a shape of its own for this request field.
bool is_left_to_route(std::string_view name, Protocol protocol) {
  if (name == "prompt") return true;
  if (name == "messages" || name == "tools") return protocol != Protocol::kChat;
  return name == "tool_choice" || (name == "logprobs" && protocol == Protocol::kChat);
}

bool is_followed(std::string_view name, Protocol protocol) {
  const auto* const row = std::ranges::find(kPeerFields, name, &PeerField::name);
  return row == kPeerFields.end() || (row->followed_by & bit_of(protocol)) != 0;
}

void check_peer_fields(std::span<const PeerField> table, const Host& host, const Body& body, Protocol protocol,
                       const Request& request) {
  for (const PeerField& field : table) {
    const OrderedJson* value = body.find(field.name);
    if (value == nullptr || (field.followed_by & bit_of(protocol)) != 0) continue;
    if (*value == parse_ordered_json(field.neutral, field.name)) continue;
    if (field.is_idle != nullptr && field.is_idle({*value, request, host.engine})) continue;
    refuse_param(std::string(field.name), "{} is not implemented{}, so it can only be {}{}{}", field.name,
                 field.followed_by != 0 ? " on this route" : "", field.neutral, field.instead.empty() ? "" : "; send ",
                 field.instead);
  }
}

/// Other servers have their own ways to write "no limit", "none" and "random".
OrderedJson own_spelling(const Host& host, std::string_view field, const OrderedJson& value) {
  if (field == "logit_bias" && value.is_array() && value.empty()) return OrderedJson::object();
  if (field == "grammar" && value == OrderedJson("")) return nullptr;
  if (field == "logprobs" && value == false) return nullptr;
  if (!value.is_number_integer() || value.is_number_unsigned()) return value;
  const auto number = value.get<std::int64_t>();
  if (field == "seed") return number == -1 ? OrderedJson() : OrderedJson(static_cast<std::uint64_t>(number));
  if (field == "top_k" && number == -1) return 0;
  if (field == "n_predict" && number < 0) return host.engine.info().context;
  return value;
}

void add_aliases(const Host& host, const Body& body, OrderedJson& fields) {
  for (const Alias& alias : kAliases) {
    const OrderedJson* given = body.find(alias.name);
    if (given == nullptr) continue;
    const std::string field(alias.field);
    const OrderedJson value = own_spelling(host, alias.name, *given);
    try {
      parse_request(OrderedJson::object({{"prompt", ""}, {field, value}}).dump());
    } catch (const InputError& error) {
      refuse_param(std::string(alias.name), "{} stands for {}, and {}", alias.name, field, error.what());
    }
    if (!fields.contains(field)) {
      fields[field] = value;
    } else if (fields[field] != value && *given != parse_ordered_json(alias.neutral, alias.name)) {
      refuse_param(std::string(alias.name), "{} is another name for {}, which the request gives another value",
                   alias.name, field);
    }
  }
}

/// llama.cpp runs only the filters that `samplers` names, in its order.
void keep_listed_filters(const Body& body, OrderedJson& fields) {
  const OrderedJson* listed = body.find("samplers");
  if (listed == nullptr) return;
  const std::vector<std::string> samplers = body.texts("samplers");
  if (listed->is_string() && !is_filter(samplers.front())) {
    refuse_param("samplers", R"(samplers must be an array of names, such as ["top_k","top_p"])");
  }
  auto last = samplers.begin();
  for (const RequestField& field : request_fields()) {
    const std::string name(field.name);
    if (!is_filter(name) || !fields.contains(name)) continue;
    const auto place = std::ranges::find(samplers, name);
    if (place == samplers.end()) {
      fields.erase(name);
    } else if (has_filter(parse_request(OrderedJson::object({{"prompt", ""}, {name, fields[name]}}).dump()))) {
      if (place < last) refuse_param("samplers", "samplers has {} before {}, but it runs after it", name, *last);
      last = place;
    }
  }
}

}  // namespace

Request read_request(const Host& host, const Body& body, Protocol protocol) {
  for (const std::string_view count : {"n", "n_cmpl"}) host.check_choices(count, body.integer(count));
  OrderedJson fields = OrderedJson::object({{"prompt", ""}});
  for (const RequestField& field : request_fields()) {
    const OrderedJson* value = body.find(field.name);
    if (value == nullptr || is_left_to_route(field.name, protocol) || !is_followed(field.name, protocol)) continue;
    fields[std::string(field.name)] = own_spelling(host, field.name, *value);
  }
  if (fields.contains("stop")) {
    std::vector<std::string> stops = body.texts("stop");
    std::erase(stops, "");
    fields["stop"] = stops;
  }
  add_aliases(host, body, fields);
  keep_listed_filters(body, fields);
  Request defaults = host.options.defaults;
  add_constraint(body, fields, defaults);
  Request request = parse_request(fields.dump(), std::move(defaults));
  check_peer_fields(kPeerFields, host, body, protocol, request);
  if (is_chat(protocol)) check_peer_fields(kChatPeerFields, host, body, protocol, request);
  return request;
}

}  // namespace unspool::server
