#include "server/protocols/service.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <utility>

#include "base/printable.h"
#include "server/protocols/exchange.h"
#include "server/protocols/routes.h"

namespace unspool::server {
namespace {

struct Routed {
  const Registry& registry;
  const Host& host;
  /// Null on a route that reads none.
  const Body* body;
  const Caller& caller;
  /// What stood for the braces of the pattern.
  std::string_view argument;
};

struct Route {
  /// Braces stand for any text but the empty one. A model's name has a slash.
  std::string_view pattern;
  std::string_view methods;
  Outcome (*serve)(const Routed&);
  /// Set where the route reads a body, whose `model` chooses who answers.
  std::optional<Use> use = {};
  ErrorStyle style = ErrorStyle::kCompletions;

  std::optional<std::string_view> match(std::string_view path) const {
    const std::size_t brace = pattern.find('{');
    if (brace == std::string_view::npos) return path == pattern ? std::optional(std::string_view()) : std::nullopt;
    const std::string_view after = pattern.substr(pattern.find('}') + 1);
    if (path.size() <= brace + after.size()) return std::nullopt;
    if (!path.starts_with(pattern.substr(0, brace)) || !path.ends_with(after)) return std::nullopt;
    return path.substr(brace, path.size() - brace - after.size());
  }

  bool takes(std::string_view method) const {
    return (method == "GET" || method == "HEAD" || method == "POST") && methods.find(method) != std::string_view::npos;
  }
};

// OpenAI and Tabby chose the same path.
Outcome any_completions(const Routed& call) {
  const Body& body = *call.body;
  const std::optional<Body> segments = body.object("segments");
  return segments ? tabby_completions(call.host, *segments, body) : openai_completions(call.host, body);
}

template <auto Serve>
Outcome with_body(const Routed& call) {
  return Serve(call.host, *call.body);
}

constexpr auto kRoutes = std::to_array<Route>({
    {"/v1/completions", "POST", any_completions, Use::kComplete},
    {"/v1/engines/{engine}/completions", "POST", with_body<copilot_completions>, Use::kComplete},
    {"/infill", "POST", with_body<infill>, Use::kComplete},
    {"/v1/chat/completions", "POST", with_body<chat_completions>, Use::kChat, ErrorStyle::kChat},
    {"/v1/responses", "POST", with_body<openai_responses>, Use::kChat, ErrorStyle::kResponses},
    {"/v1/messages", "POST", with_body<anthropic_messages>, Use::kChat, ErrorStyle::kAnthropic},
    {"/v1/messages/count_tokens", "POST", with_body<anthropic_count_tokens>, Use::kChat, ErrorStyle::kAnthropic},
    {"/v1/embeddings", "POST", with_body<openai_embeddings>, Use::kEmbed},
    {"/v1/rerank", "POST", with_body<rerank>, Use::kRerank},
    {"/tokenize", "POST", with_body<tokenize>, Use::kAny},
    {"/detokenize", "POST", with_body<detokenize>, Use::kAny},
    {"/tokenizer_info", "GET, HEAD", [](const Routed& call) -> Outcome { return tokenizer_info(call.host); }},
    {"/health", "GET, HEAD", [](const Routed& call) -> Outcome { return health(call.registry); }},
    {"/v1/models", "GET, HEAD", [](const Routed& call) -> Outcome { return openai_models(call.registry); }},
    {"/v1/models/{model}", "GET, HEAD", [](const Routed& call) { return openai_model(call.registry, call.argument); }},
    {"/copilot_internal/v2/token", "GET, HEAD",
     [](const Routed& call) -> Outcome { return copilot_token(call.host, call.caller); }},
    {"/v1/health", "GET, HEAD, POST", [](const Routed& call) -> Outcome { return tabby_health(call.host); }},
    // Tabby's plug-ins report what the user accepted, which is not kept.
    {"/v1/events", "POST", [](const Routed&) -> Outcome { return Answer{"{}"}; }},
});

std::string_view path_of(std::string_view target) { return target.substr(0, target.find('?')); }

const Route* find_route(std::string_view path) {
  const auto* const route =
      std::ranges::find_if(kRoutes, [&](const Route& each) { return each.match(path).has_value(); });
  return route == kRoutes.end() ? nullptr : route;
}

ErrorStyle style_of(std::string_view target) {
  const Route* route = find_route(path_of(target));
  return route != nullptr ? route->style : ErrorStyle::kCompletions;
}

/// Copilot's path names an engine, which counts only where a model has that name.
std::string named_model(const Registry& registry, const Body& body, std::string_view argument) {
  if (registry.hosts().size() == 1) return {};
  return !argument.empty() && registry.find(argument) != nullptr ? std::string(argument) : body.text("model");
}

Outcome serve_route(const Route& route, const Registry& registry, const Call& call, Exchange& exchange) {
  const std::string_view argument = route.match(path_of(call.target)).value_or("");
  if (!route.use) return route.serve({registry, registry.main(), nullptr, call.caller, argument});
  const Body body(call.body);
  const Use use = route.use == Use::kAny && body.has("messages") ? Use::kChat : *route.use;
  const std::variant<const Host*, Failure> choice =
      registry.choose(named_model(registry, body, argument), use, route.pattern);
  if (const auto* failure = std::get_if<Failure>(&choice)) return *failure;
  const Host& host = *std::get<const Host*>(choice);
  exchange.choose(host);
  return route.serve({registry, host, &body, call.caller, argument});
}

}  // namespace

std::string error_body(int status, std::string_view code, std::string_view message, std::string_view target) {
  return failure_body(style_of(target), {status, code, std::string(message)});
}

std::string error_event(int status, std::string_view code, std::string_view message, std::string_view target) {
  return failure_event(style_of(target), {status, code, std::string(message)});
}

std::string_view route_of(std::string_view target) {
  const Route* route = find_route(path_of(target));
  return route != nullptr ? route->pattern : Summary().route;
}

Service::Service(Engine& engine, const ServiceOptions& options)
    : Service(std::array{ServedModel{&engine, options.model_name}}, options) {}

Service::Service(std::span<const ServedModel> models, const ServiceOptions& options)
    : registry_(std::make_unique<Registry>(models, options)) {}

Service::~Service() = default;

int Service::editor_context() const { return registry_->main().editor_context; }

int Service::queued() const {
  int all = 0;
  for (const Host& host : registry_->hosts()) all += host.queue.taken();
  return all;
}

std::vector<ModelLoad> Service::models() const {
  std::vector<ModelLoad> models;
  for (const Host& host : registry_->hosts())
    models.push_back({host.options.model_name, &host.engine, host.queue.taken()});
  return models;
}

Reply Service::handle(const Call& call) const {
  const std::string_view path = path_of(call.target);
  const Route* route = find_route(path);
  auto exchange = std::make_unique<Exchange>(registry_->main(), route_of(path), style_of(path), call.caller.client);
  try {
    if (route == nullptr) {
      exchange->start(
          Failure{404, "not_found",
                  fmt::format("there is no route {}; completions are at /v1/completions, chat at /v1/chat/completions, "
                              "embeddings at /v1/embeddings, and reranking at /v1/rerank",
                              printable(path))});
    } else if (!route->takes(call.method)) {
      exchange->allow = route->methods;
      exchange->start(
          Failure{405, "method_not_allowed",
                  fmt::format("{} takes {}, not {}", route->pattern, route->methods, printable(call.method))});
    } else {
      exchange->start(serve_route(*route, *registry_, call, *exchange));
    }
  } catch (const std::exception&) {
    exchange->start(current_failure(style_of(path)));
  }
  return Reply(std::move(exchange));
}

Reply::Reply(std::unique_ptr<Exchange> exchange) : exchange_(std::move(exchange)) {}
Reply::Reply(Reply&& other) noexcept = default;
Reply& Reply::operator=(Reply&& other) noexcept = default;
Reply::~Reply() = default;

void Reply::poll(std::string& body) { exchange_->poll(body); }
int Reply::status() const { return exchange_->status(); }
bool Reply::streamed() const { return exchange_->streamed(); }
std::string_view Reply::content_type() const { return streamed() ? "text/event-stream" : kJsonContentType; }
std::string_view Reply::allow() const { return exchange_->allow; }
bool Reply::done() const { return exchange_->done(); }
std::size_t Reply::expected_bytes() const { return exchange_->expected_bytes(); }
void Reply::on_change(std::function<void()> wake) { exchange_->on_change(std::move(wake)); }
Summary Reply::summary() const { return exchange_->summary(); }

}  // namespace unspool::server
