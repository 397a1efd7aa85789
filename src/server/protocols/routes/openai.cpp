// OpenAI's completions and models, and the dialect of FauxPilot and Copilot.

#include <algorithm>
#include <charconv>
#include <utility>

#include "base/fail.h"
#include "server/protocols/peer_fields.h"
#include "server/protocols/routes.h"
#include "server/protocols/routes/openai_reply.h"

namespace unspool::server {
namespace {

constexpr RouteDefaults kOpenAiDefaults{.max_tokens = 16, .temperature = 1};
constexpr RouteDefaults kFauxPilotDefaults{.max_tokens = 16, .temperature = 0.6};

// These two keep a small request from taking much memory by asking for the same thing many times.
constexpr std::size_t kMostRepeatedBytes = std::size_t{16} << 20;
constexpr std::size_t kMostEchoedScores = std::size_t{4} << 20;

std::size_t length_of(const Prompt& prompt) {
  return std::visit([](const auto& items) { return items.size(); }, prompt);
}

void check_repeated_text(const Request& shared, std::size_t prompts) {
  std::size_t bytes = shared.filename.size() + (shared.suffix ? shared.suffix->size() : 0);
  for (const ContextFile& file : shared.files) bytes += sizeof file + file.name.size() + file.text.size();
  if (shared.bad_words) {
    for (const BadWord& word : *shared.bad_words) bytes += length_of(word);
  }
  if (shared.allowed_token_ids) bytes += shared.allowed_token_ids->size() * sizeof(TokenId);
  if (prompts > 1 && bytes * prompts > kMostRepeatedBytes) {
    refuse_param("prompt",
                 "each of {} prompts repeats {} bytes of suffix, files, bad_words and allowed_token_ids, but the "
                 "limit is {} in all",
                 prompts, bytes, kMostRepeatedBytes);
  }
}

void check_echo(const Host& host, const Request& shared, const std::vector<Prompt>& prompts) {
  if (shared.suffix || !shared.files.empty()) {
    refuse_param("echo",
                 "echo cannot go with a suffix or files, since the model then sees another text than the prompt");
  }
  if (!shared.logprobs) return;
  // A prompt has no more tokens than bytes, give or take the special ones.
  const auto context = static_cast<std::size_t>(host.engine.info().context);
  std::size_t scores = 0;
  for (const Prompt& prompt : prompts) scores += std::min(length_of(prompt), context);
  scores *= static_cast<std::size_t>(shared.n.value_or(1)) * (*shared.logprobs + 1);
  if (scores > kMostEchoedScores) {
    refuse_param(
        "echo", "echo may return {} log-probabilities, but the limit is {}; lower n or logprobs, or send fewer prompts",
        scores, kMostEchoedScores);
  }
}

void read_best_of(const Host& host, const Body& body, Request& shared, OpenAiShape& shape) {
  const std::optional<int> best_of = body.integer("best_of");
  host.check_choices("best_of", best_of);
  const int n = shared.n.value_or(1);
  // Clients send the default of 1 with any n.
  if (!best_of || *best_of == 1 || *best_of == n) return;
  if (*best_of < n) refuse_param("best_of", "best_of is {}, but must be at least n, which is {}", *best_of, n);
  if (shape.stream)
    refuse_param("best_of", "best_of above n cannot be streamed, since the best is known only at the end");
  shape.kept = n;
  shared.n = best_of;
}

Plan plan_completions(const Host& host, const Body& body, const RouteDefaults& defaults) {
  std::vector<Prompt> prompts = body.prompts("prompt", host.options.limits.prompts);
  Request shared = read_request(host, body, Protocol::kOpenAi);
  const bool has_encoder = host.engine.info().has_encoder;
  // OpenAI's defaults, 16 sampled tokens, would ruin a translation or a summary. An encoder-decoder model has its own.
  if (!has_encoder) defaults.apply(shared);

  const std::optional<Body> stream_options = body.object("stream_options");
  OpenAiShape shape{.prompts = static_cast<int>(prompts.size()),
                    .stream = body.flag("stream"),
                    .include_usage = stream_options && stream_options->flag("include_usage"),
                    .echo = shared.echo,
                    .logprobs = shared.logprobs.has_value(),
                    .prompt_ids = body.flag("return_token_ids")};
  check_repeated_text(shared, prompts.size());
  if (shape.echo) check_echo(host, shared, prompts);
  read_best_of(host, body, shared, shape);
  // Text alone needs no scores, which would cost a pass over the whole prompt.
  if (!shape.logprobs && !has_encoder) shared.echo = false;

  Plan plan{.responder = openai_responder(host, shape),
            .pace = shape.stream ? Plan::Pace::kStreamed : Plan::Pace::kAtEnd};
  for (Prompt& prompt : prompts) plan.requests.emplace_back(shared).prompt = std::move(prompt);
  return plan;
}

void write_model(JsonWriter& json, const Host& host) {
  json.begin_object().field("id", host.options.model_name).field("object", "model").field("created", host.started);
  json.field("owned_by", "unspool").field("max_model_len", host.engine.info().context);
  json.field("task", host.engine.info().task).end_object();
}

/// A malformed escape stays as it is. libcurl could do this, but it is private to the code for the hub.
std::string without_percent_escapes(std::string_view path) {
  std::string text;
  for (std::size_t i = 0; i < path.size(); ++i) {
    const char* const digits = path.data() + i + 1;
    unsigned char byte = 0;
    const bool escaped =
        path[i] == '%' && i + 2 < path.size() && std::from_chars(digits, digits + 2, byte, 16).ptr == digits + 2;
    text += escaped ? static_cast<char>(byte) : path[i];
    if (escaped) i += 2;
  }
  return text;
}

}  // namespace

Plan openai_completions(const Host& host, const Body& body) { return plan_completions(host, body, kOpenAiDefaults); }

Answer openai_models(const Registry& registry) {
  Answer answer;
  JsonWriter json(answer.json);
  json.begin_object().field("object", "list").key("data").begin_array();
  for (const Host& host : registry.hosts()) write_model(json, host);
  json.end_array().end_object();
  return answer;
}

Outcome openai_model(const Registry& registry, std::string_view name) {
  const Host* host = registry.find(without_percent_escapes(name));
  if (host == nullptr) return registry.unknown(name);
  Answer answer;
  JsonWriter json(answer.json);
  write_model(json, *host);
  return answer;
}

Plan copilot_completions(const Host& host, const Body& body) {
  Plan plan = plan_completions(host, body, kFauxPilotDefaults);
  for (Request& request : plan.requests) {
    // An echoed prompt is given whole, so no part of it may be written again.
    if (!request.token_healing && (body.flag("echo") || host.options.defaults.echo)) request.token_healing = false;
    host.add_editor_defaults(body, request);
  }
  return plan;
}

// The plug-in asks for one before it completes, and sends it back as its key.
Answer copilot_token(const Host& host, const Caller& caller) {
  Answer answer;
  JsonWriter json(answer.json);
  json.begin_object().field("token", caller.copilot_token.empty() ? host.options.copilot_token : caller.copilot_token);
  json.field("expires_at", std::int64_t{4102444800}).field("refresh_in", 900).end_object();
  return answer;
}

}  // namespace unspool::server
