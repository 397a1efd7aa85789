// The request of OpenAI's responses API. Nothing is stored, so each holds its whole conversation.

#include <algorithm>
#include <nlohmann/json.hpp>
#include <utility>

#include "base/fail.h"
#include "server/protocols/routes.h"
#include "server/protocols/routes/chat/chat_request.h"
#include "server/protocols/routes/chat/responders.h"

namespace unspool::server {
namespace {

/// The items of one reply make one message again.
Message& reply_of(std::vector<Message>& messages) {
  if (messages.empty() || messages.back().role != "assistant") messages.push_back({.role = "assistant"});
  return messages.back();
}

void add_message_item(const Body& item, std::vector<Message>& messages) {
  const std::string role = item.required_text("role");
  if (role != "user" && role != "assistant" && role != "system" && role != "developer") {
    item.refuse_type("role", R"("user", "assistant", "system" or "developer")");
  }
  if (!item.has("content")) item.refuse_type("content", "a string or an array of parts");
  std::string text = read_text_parts(item, "content");
  if (role != "assistant") return messages.push_back({.role = role, .content = std::move(text)});
  Message& reply = reply_of(messages);
  if (!reply.content.empty() && reply.tool_calls.empty()) reply.content += '\n';
  reply.content += text;
}

std::string custom_arguments(const Body& call) {
  std::string arguments;
  JsonWriter(arguments).begin_object().field("input", call.text("input")).end_object();
  return arguments;
}

void add_input_item(const Body& item, std::vector<Message>& messages) {
  const std::string type = item.text("type");
  if (type.empty() || type == "message") {
    add_message_item(item, messages);
  } else if (type == "reasoning") {
    std::string text = read_text_parts(item, "content");
    if (text.empty()) text = read_text_parts(item, "summary");
    if (!text.empty()) reply_of(messages).reasoning += text;
  } else if (type == "function_call" || type == "custom_tool_call") {
    reply_of(messages).tool_calls.push_back(
        {.id = item.required_text("call_id"),
         .name = function_name(item.text("namespace"), item.required_text("name")),
         .arguments = type == "function_call" ? item.text("arguments") : custom_arguments(item)});
  } else if (type == "function_call_output" || type == "custom_tool_call_output") {
    messages.push_back(
        {.role = "tool", .content = read_text_parts(item, "output"), .tool_call_id = item.text("call_id")});
  } else {
    refuse_part(item);
  }
}

Tool read_function(const Body& given, std::string_view space) {
  const std::optional<Body> schema = given.object("parameters");
  return {.name = function_name(space, given.required_text("name")),
          .description = given.text("description"),
          .parameters = schema ? schema->json() : "",
          .strict = given.flag("strict")};
}

/// Models know only functions, so it becomes one that takes a string.
Tool read_custom_tool(const Body& given, std::string_view space) {
  Tool tool{.name = function_name(space, given.required_text("name")),
            .description = given.text("description"),
            .parameters = R"({"type":"object","properties":{"input":{"type":"string"}},"required":["input"]})"};
  if (const std::optional<Body> format = given.object("format"); format && format->has("definition")) {
    tool.description +=
        fmt::format("{}The input must follow this {} grammar:\n{}", tool.description.empty() ? "" : "\n",
                    format->required_text("syntax"), format->text("definition"));
  }
  return tool;
}

/// Returns whether the model gets the tool. Agents offer web_search and the like unasked, so those are no error.
bool add_callable(const Body& given, const std::string& space, std::vector<Tool>& tools, ResponsesEcho& echo) {
  const std::string type = given.required_text("type");
  const bool is_custom = type == "custom";
  if (type != "function" && !is_custom) return false;
  tools.push_back(is_custom ? read_custom_tool(given, space) : read_function(given, space));
  echo.functions[tools.back().name] = {space, given.text("name"), is_custom};
  return true;
}

bool add_tool(const Body& given, std::vector<Tool>& tools, ResponsesEcho& echo) {
  if (given.required_text("type") != "namespace") return add_callable(given, "", tools, echo);
  const std::string space = given.required_text("name");
  for (const Body& member : given.items("tools")) add_callable(member, space, tools, echo);
  return true;
}

void check_responses_options(const Body& body) {
  if (const std::optional<Body> text = body.object("text"); text && text->has("verbosity")) {
    if (text->text("verbosity") != "medium") text->refuse_type("verbosity", R"("medium": no other is implemented)");
  }
  if (const std::optional<Body> reasoning = body.object("reasoning"); reasoning && reasoning->has("mode")) {
    if (reasoning->text("mode") != "standard") reasoning->refuse_type("mode", R"("standard": no other is implemented)");
  }
  if (std::ranges::count(body.texts("include"), "message.output_text.logprobs") > 0) {
    refuse_param("include", "include has message.output_text.logprobs, which only /v1/chat/completions gives");
  }
}

}  // namespace

Plan openai_responses(const Host& host, const Body& body) {
  Request request = read_chat_request(host, body, Protocol::kResponses);
  check_responses_options(body);

  ResponsesEcho echo;
  JsonWriter json(echo.fields);
  json.key("tools").begin_array();
  const auto add_tools = [&](const Body& holder) {
    for (const Body& tool : holder.items("tools")) {
      if (add_tool(tool, request.tools, echo)) json.raw(tool.json());
    }
  };
  if (body.has("tools")) request.tools.clear();
  add_tools(body);

  std::vector<Message> messages;
  if (std::string instructions = body.text("instructions"); !instructions.empty()) {
    messages.push_back({.role = "system", .content = std::move(instructions)});
  }
  if (body.is_text("input")) {
    messages.push_back({.role = "user", .content = body.text("input")});
  } else {
    for (const Body& item : body.items("input")) {
      item.text("type") == "additional_tools" ? add_tools(item) : add_input_item(item, messages);
    }
  }
  if (messages.empty()) refuse_param("input", "input is missing");
  request.messages = std::move(messages);
  read_openai_tool_choice(body, request);

  json.end_array().field("parallel_tool_calls", request.parallel_tool_calls.value_or(true)).field("store", false);
  if (!body.has("tool_choice")) json.field("tool_choice", "auto");
  for (const std::string_view key :
       {"tool_choice", "instructions", "max_output_tokens", "temperature", "top_p", "metadata"}) {
    if (const OrderedJson* value = body.find(key)) json.key(key).raw(value->dump());
  }
  const ChatShape shape{.stream = body.flag("stream")};
  return shape.plan(std::move(request), responses_responder(host, shape, std::move(echo)));
}

}  // namespace unspool::server
