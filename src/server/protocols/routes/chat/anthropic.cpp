// The request of Anthropic's messages API.

#include <utility>

#include "base/fail.h"
#include "server/protocols/routes.h"
#include "server/protocols/routes/chat/chat_request.h"
#include "server/protocols/routes/chat/responders.h"

namespace unspool::server {
namespace {

/// Claude Code starts with a line that is meant for billing. It differs in each request, so nothing after it would
/// ever be found in the prefix cache.
std::string without_billing_header(std::string system) {
  if (!system.starts_with("x-anthropic-billing-header:")) return system;
  return system.erase(0, system.find_first_not_of("\r\n", system.find('\n')));
}

/// The protocol makes one turn of neighbouring messages with the same role.
Message& turn_of(std::string_view role, std::vector<Message>& messages) {
  if (messages.empty() || messages.back().role != role) messages.push_back({.role = std::string(role)});
  return messages.back();
}

void add_turn_text(std::string_view role, std::string_view text, std::vector<Message>& messages) {
  Message& turn = turn_of(role, messages);
  // Text on both sides of a call was one text when the model wrote it.
  if (!turn.content.empty() && turn.tool_calls.empty()) turn.content += '\n';
  turn.content += text;
}

Message read_tool_result(const Body& block) {
  // No template has a place for the flag.
  const std::string_view mark = block.flag("is_error") ? "Error: " : "";
  return {.role = "tool",
          .content = fmt::format("{}{}", mark, read_text_parts(block, "content")),
          .tool_call_id = block.required_text("tool_use_id")};
}

void add_content_block(const std::string& role, const Body& block, std::vector<Message>& messages) {
  const std::string type = block.required_text("type");
  const bool is_assistants = type == "thinking" || type == "redacted_thinking" || type == "tool_use";
  if ((is_assistants && role != "assistant") || (type == "tool_result" && role != "user")) {
    refuse_param(block.path_of("type"), "{} is {}, which a message of the {} cannot hold", block.path_of("type"), type,
                 role);
  }
  if (type == "text") {
    add_turn_text(role, block.required_text("text"), messages);
  } else if (type == "thinking") {
    turn_of(role, messages).reasoning += block.text("thinking");
  } else if (type == "tool_use") {
    const std::optional<Body> input = block.object("input");
    turn_of(role, messages)
        .tool_calls.push_back({.id = block.required_text("id"),
                               .name = block.required_text("name"),
                               .arguments = input ? input->json() : "{}"});
  } else if (type == "tool_result") {
    messages.push_back(read_tool_result(block));
  } else if (type != "redacted_thinking") {  // Only the model that wrote that can read it.
    refuse_part(block);
  }
}

// A system message in the middle stays there, so that what comes before it stays in the prefix cache.
std::vector<Message> read_anthropic_messages(const Body& body) {
  std::vector<Message> messages;
  if (std::string system = without_billing_header(read_text_parts(body, "system")); !system.empty()) {
    messages.push_back({.role = "system", .content = std::move(system)});
  }
  const std::vector<Body> given = body.items("messages");
  if (given.empty()) body.refuse_type("messages", "an array of at least one message");
  for (const Body& message : given) {
    const std::string role = message.required_text("role");
    if (role != "user" && role != "assistant" && role != "system") {
      message.refuse_type("role", R"("user", "assistant" or "system")");
    }
    if (message.is_text("content") || !message.has("content")) {
      add_turn_text(role, message.required_text("content"), messages);
    } else {
      for (const Body& block : message.items("content")) add_content_block(role, block, messages);
    }
  }
  if (messages.empty()) refuse_param("messages", "messages has no content");
  return messages;
}

Tool read_anthropic_tool(const Body& given) {
  if (given.has("type") && given.text("type") != "custom") refuse_part(given);
  const std::optional<Body> schema = given.object("input_schema");
  if (!schema) given.refuse_type("input_schema", "a JSON schema");
  Tool tool{.name = given.required_text("name"),
            .description = given.text("description"),
            .parameters = schema->json(),
            .strict = given.flag("strict")};
  for (const Body& example : given.items("input_examples")) tool.description += "\nExample: " + example.json();
  return tool;
}

void read_anthropic_tool_choice(const Body& choice, Request& request) {
  using enum ToolChoice::Kind;
  const std::string type = choice.required_text("type");
  if (type == "tool") {
    request.tool_choice = {.kind = kNamed, .name = choice.required_text("name")};
  } else if (type == "auto" || type == "any" || type == "none") {
    request.tool_choice = {.kind = type == "auto" ? kAuto : type == "any" ? kRequired : kNone};
  } else {
    choice.refuse_type("type", R"("auto", "any", "tool" or "none")");
  }
  if (choice.flag("disable_parallel_tool_use")) request.parallel_tool_calls = false;
}

void read_thinking(const Body& body, Request& request) {
  const std::optional<Body> thinking = body.object("thinking");
  // In this protocol a model thinks only when it is asked to, here or by the server's flag.
  const bool is_decided = !thinking && request.chat_template_kwargs.find(R"("enable_thinking")") != std::string::npos;
  if (const std::optional<Body> config = body.object("output_config")) {
    read_reasoning_effort(body, *config, "effort", request);
  }
  if (is_decided) return;
  const bool thinks = thinking && thinking->required_text("type") != "disabled";
  set_template_variable(body, "enable_thinking", thinks ? "true" : "false", request);
}

Request read_anthropic_request(const Host& host, const Body& body) {
  Request request = read_chat_request(host, body, Protocol::kAnthropic);
  request.messages = read_anthropic_messages(body);
  if (const Message& last = request.messages.back(); last.role == "assistant" && last.tool_calls.empty()) {
    // An empty one leaves the whole reply to the model.
    if (last.content.empty() && last.reasoning.empty() && request.messages.size() > 1) {
      request.messages.pop_back();
    } else {
      request.continue_final_message = true;
    }
  }
  if (body.has("tools")) request.tools.clear();
  for (const Body& tool : body.items("tools")) request.tools.push_back(read_anthropic_tool(tool));
  if (const std::optional<Body> choice = body.object("tool_choice")) read_anthropic_tool_choice(*choice, request);
  read_thinking(body, request);
  return request;
}

}  // namespace

Plan anthropic_messages(const Host& host, const Body& body) {
  if (!body.has("max_tokens")) refuse_param("max_tokens", "max_tokens is missing");
  Request request = read_anthropic_request(host, body);
  const std::optional<Body> thinking = body.object("thinking");
  const ChatShape shape{.stream = body.flag("stream"),
                        .shows_reasoning = !thinking || thinking->text("display") != "omitted"};
  return shape.plan(std::move(request), anthropic_responder(host, shape));
}

Answer anthropic_count_tokens(const Host& host, const Body& body) {
  const std::size_t count = host.tokenizer().encode_prompt(read_anthropic_request(host, body)).size();
  Answer answer;
  JsonWriter(answer.json).begin_object().field("input_tokens", count).end_object();
  return answer;
}

}  // namespace unspool::server
