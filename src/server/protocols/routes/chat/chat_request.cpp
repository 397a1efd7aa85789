#include "server/protocols/routes/chat/chat_request.h"

#include <algorithm>
#include <array>
#include <set>
#include <utility>

#include "base/fail.h"
#include "base/printable.h"
#include "request/sampling_fields.h"
#include "server/protocols/json_writer.h"

namespace unspool::server {
namespace {

/// The chat API nests under "function" what the responses API has in the object itself.
std::string chosen_function(const Body& choice) {
  if (choice.has("type") && choice.text("type") != "function" && choice.text("type") != "custom") {
    choice.refuse_type("type", R"("function" or "custom")");
  }
  const Body function = choice.object("function").value_or(choice);
  return function_name(function.text("namespace"), function.required_text("name"));
}

void keep_allowed_tools(const Body& allowed, Request& request) {
  const std::string mode = allowed.required_text("mode");
  if (mode != "auto" && mode != "required") allowed.refuse_type("mode", R"("auto" or "required")");
  request.tool_choice = {.kind = mode == "auto" ? ToolChoice::Kind::kAuto : ToolChoice::Kind::kRequired};
  std::set<std::string> names;
  for (const Body& tool : allowed.items("tools")) names.insert(chosen_function(tool));
  std::erase_if(request.tools, [&](const Tool& tool) { return !names.contains(tool.name); });
  if (request.tools.size() < names.size()) allowed.refuse_type("tools", "among the request's tools");
}

}  // namespace

Request read_chat_request(const Host& host, const Body& body, Protocol protocol) {
  Request request = read_request(host, body, protocol);
  // The server's flags for these are meant for completions.
  request.echo = false;
  request.logprobs.reset();
  if (!body.has("token_healing")) request.token_healing.reset();
  if (protocol != Protocol::kChat) {
    if (request.n > 1 && (body.has("n") || body.has("n_cmpl"))) body.refuse_type("n", "1 on this route");
    request.n = 1;
  }

  if (!request.max_tokens) request.max_tokens = host.engine.info().context;
  const bool wants_variety = request.n > 1 || request.seed;
  if (wants_variety && !request.temperature && request.num_beams.value_or(1) == 1) request.temperature = 1;
  if (!has_filter(request)) switch_off_unimplemented_filters(request);
  read_reasoning_effort(body, body, "reasoning_effort", request);
  if (const std::optional<Body> reasoning = body.object("reasoning")) {
    read_reasoning_effort(body, *reasoning, "effort", request);
  }
  return request;
}

Request read_chat_completion(const Host& host, const Body& body) {
  if (!body.has("messages")) refuse_param("messages", "messages is missing");
  Request request = read_chat_request(host, body, Protocol::kChat);
  read_openai_tool_choice(body, request);
  return request;
}

void set_template_variable(const Body& body, std::string_view name, std::string_view json, Request& request) {
  if (const std::optional<Body> own = body.object("chat_template_kwargs"); own && own->has(name)) return;
  // Of two equal keys the last counts, so this beats the server's flag.
  std::string& object = request.chat_template_kwargs;
  if (object.empty()) {
    object = "{";
  } else {
    object.back() = ',';
  }
  JsonWriter(object).key(name).raw(json).end_object();
}

void read_reasoning_effort(const Body& body, const Body& holder, std::string_view key, Request& request) {
  if (!holder.has(key)) return;
  const std::string effort = holder.text(key);
  // A template takes a variable for its own text, so this cannot be any string.
  constexpr std::array<std::string_view, 7> kEfforts{"none", "minimal", "low", "medium", "high", "xhigh", "max"};
  if (std::ranges::count(kEfforts, effort) == 0) {
    holder.refuse_type(key, "none, minimal, low, medium, high, xhigh or max");
  }
  set_template_variable(body, "enable_thinking", effort == "none" ? "false" : "true", request);
  if (effort != "none") set_template_variable(body, "reasoning_effort", fmt::format(R"("{}")", effort), request);
}

std::string function_name(std::string_view space, std::string_view name) {
  // Each of its members gets a copy.
  if (constexpr std::size_t kMostBytes = 256; space.size() > kMostBytes) {
    refuse_param("tools", "a namespace's name may have {} bytes, not {}", kMostBytes, space.size());
  }
  return fmt::format("{}{}{}", space, space.empty() || space.ends_with('_') ? "" : "__", name);
}

void read_openai_tool_choice(const Body& body, Request& request) {
  using enum ToolChoice::Kind;
  if (body.is_text("tool_choice")) {
    const std::string word = body.text("tool_choice");
    if (word != "auto" && word != "none" && word != "required") {
      body.refuse_type("tool_choice", R"("auto", "none", "required" or an object that names a function)");
    }
    request.tool_choice = {.kind = word == "auto" ? kAuto : word == "none" ? kNone : kRequired};
  } else if (const std::optional<Body> choice = body.object("tool_choice")) {
    if (choice->text("type") == "allowed_tools") {
      keep_allowed_tools(choice->object("allowed_tools").value_or(*choice), request);
    } else {
      request.tool_choice = {.kind = kNamed, .name = chosen_function(*choice)};
    }
  }
}

std::string read_text_parts(const Body& holder, std::string_view key) {
  if (holder.is_text(key)) return holder.text(key);
  std::string text;
  std::string_view separator;
  for (const Body& part : holder.items(key)) {
    const std::string type = part.required_text("type");
    if (type != "text" && type != "refusal" && !type.ends_with("_text")) refuse_part(part);
    text.append(std::exchange(separator, "\n")).append(part.required_text(type == "refusal" ? "refusal" : "text"));
  }
  return text;
}

void refuse_part(const Body& part) {
  refuse_param(part.path_of("type"), R"({} is "{}", which is not implemented: unspool takes text and functions)",
               part.path_of("type"), printable(part.text("type")));
}

}  // namespace unspool::server
