// What the server says of itself, in its own shape and in Tabby's.

#include <optional>

#include "server/protocols/routes.h"
#include "unspool/version.h"

namespace unspool::server {
namespace {

std::optional<Answer> device_failure(const Host& host) {
  Engine& engine = host.engine;
  if (!engine.failed()) return std::nullopt;
  Failure failure{503, "device_failed", "the device failed"};
  try {
    // A failed engine gives its reason to any request, at once.
    const Stream probe = engine.submit({.prompt = std::vector<TokenId>{0}, .max_tokens = 1});
    if (probe.wait_for_result({})) probe.result();
  } catch (const Error& error) {
    if (dynamic_cast<const InputError*>(&error) == nullptr) failure.message = error.what();
  }
  Answer answer{.status = failure.status, .error_code = failure.code};
  JsonWriter json(answer.json);
  write_error(json.begin_object().field("status", "failed").field("model", host.options.model_name), failure);
  json.end_object();
  return answer;
}

void describe_model(JsonWriter& json, const Host& host) {
  const EngineInfo& info = host.engine.info();
  json.field("model", host.options.model_name).field("task", info.task);
  json.field("device", info.device).field("tier", info.tier).field("dtype", info.dtype);
  json.field("context", info.context).field("editor_context", host.editor_context);
  json.field("has_encoder", info.has_encoder).field("quantize", info.quantize);
  if (!info.placement.empty()) json.field("placement", info.placement);
  if (info.task == "embed") json.field("dimensions", info.dimensions);
}

}  // namespace

Answer health(const Registry& registry) {
  for (const Host& host : registry.hosts()) {
    if (std::optional<Answer> failure = device_failure(host)) return *failure;
  }
  Answer answer;
  JsonWriter json(answer.json);
  describe_model(json.begin_object().field("status", "ok").field("version", version()), registry.main());
  if (const Host* chat = registry.first_for(Use::kChat)) json.field("chat_model", chat->options.model_name);
  json.key("models").begin_array();
  for (const Host& host : registry.hosts()) {
    describe_model(json.begin_object(), host);
    json.end_object();
  }
  json.end_array().end_object();
  return answer;
}

Answer tabby_health(const Host& host) {
  if (std::optional<Answer> failure = device_failure(host)) return *failure;
  const std::string& device = host.engine.info().device;
  Answer answer;
  JsonWriter json(answer.json);
  json.begin_object().field("model", host.options.model_name).field("device", device.substr(0, device.find(':')));
  json.key("version").begin_object().field("git_describe", "v" + std::string(version())).end_object().end_object();
  return answer;
}

}  // namespace unspool::server
