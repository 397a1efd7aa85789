#include "prompt/chat/renderer.h"

#include <algorithm>
#include <cstdint>
#include <nlohmann/json.hpp>
#include <unordered_map>
#include <utility>

#include "base/fail.h"

namespace unspool::text {
namespace {

std::string call_id_for(const std::string& id, const CallForm& form) {
  constexpr std::string_view kDigits = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";
  constexpr std::size_t kLength = 9;
  if (!form.has_nine_character_ids || (id.size() == kLength && id.find_first_not_of(kDigits) == std::string::npos)) {
    return id;
  }
  // FNV-1a, so that a call has the same id in every turn.
  std::uint64_t hash = 0xcbf29ce484222325;
  for (const unsigned char byte : id) hash = (hash ^ byte) * 0x100000001b3;
  std::string digits;
  for (; digits.size() < kLength; hash /= kDigits.size()) digits += kDigits[hash % kDigits.size()];
  return digits;
}

// A call that was cut short has no object, and stays in its conversation as the text that it was, where the template
// takes that.
OrderedJson arguments_variable(const std::string& arguments, const CallForm& form, bool fills_blanks) {
  const std::string text = arguments.empty() ? "{}" : arguments;
  if (form.has_string_arguments) return text;
  const auto unread = [&] { return fills_blanks ? OrderedJson::object() : OrderedJson(text); };
  try {
    OrderedJson value = parse_ordered_json(text, "arguments");
    return value.is_object() ? std::move(value) : unread();
  } catch (const InputError&) {
    return unread();
  }
}

OrderedJson call_variable(const ToolCall& call, const CallForm& form, bool fills_blanks) {
  OrderedJson variable = OrderedJson::object();
  if (const std::string id = call_id_for(call.id, form); !id.empty()) variable["id"] = id;
  variable["type"] = "function";
  variable["function"] = {{"name", call.name}, {"arguments", arguments_variable(call.arguments, form, fills_blanks)}};
  return variable;
}

OrderedJson messages_variable(const Conversation& conversation) {
  const CallForm& form = conversation.form;
  std::unordered_map<std::string_view, std::string_view> called;
  OrderedJson messages = OrderedJson::array();
  for (const Message& message : conversation.messages) {
    OrderedJson variable = {{"role", message.role}, {"content", message.content}};
    if (!message.reasoning.empty()) {
      for (const char* key : {"reasoning_content", "thinking"}) variable[key] = message.reasoning;
    }
    if (form.has_null_content && message.content.empty() && !message.tool_calls.empty()) variable["content"] = nullptr;
    for (const ToolCall& call : message.tool_calls) {
      variable["tool_calls"].push_back(call_variable(call, form, conversation.fills_blanks));
      called[call.id] = call.name;
    }
    const bool is_result = message.role == "tool";
    if (!message.tool_call_id.empty() || (is_result && (form.has_nine_character_ids || conversation.fills_blanks))) {
      variable["tool_call_id"] = call_id_for(message.tool_call_id, form);
    }
    if (!message.name.empty()) {
      variable["name"] = message.name;
    } else if (is_result && conversation.fills_blanks) {
      variable["name"] = called[message.tool_call_id];
    }
    messages.push_back(std::move(variable));
  }
  return messages;
}

OrderedJson tool_variable(const Tool& tool, bool fills_blanks) {
  OrderedJson variable = {{"type", "function"}, {"function", OrderedJson::object()}};
  if (!tool.definition.empty()) variable = parse_ordered_json(tool.definition, "a tool's definition");
  if (!variable.is_object() || !variable["function"].is_object()) refuse("a tool's definition has no function");
  OrderedJson& function = variable["function"];
  function["name"] = tool.name;
  if (!tool.description.empty() || fills_blanks) function["description"] = tool.description;
  if (!tool.parameters.empty()) function["parameters"] = parse_ordered_json(tool.parameters, "a tool's parameters");
  if (fills_blanks) {
    OrderedJson& parameters = function["parameters"];
    if (!parameters.is_object()) parameters = {{"type", "object"}};
    if (!parameters.contains("properties")) parameters["properties"] = OrderedJson::object();
  }
  return variable;
}

}  // namespace

Renderer::Renderer(std::string_view source, const Tokenizer& tokenizer) : template_(source), tokenizer_(tokenizer) {}

jinja::Rendered Renderer::render(const Conversation& conversation) const {
  OrderedJson trusted = {
      {"tools", nullptr}, {"documents", nullptr}, {"add_generation_prompt", conversation.opens_reply}};
  for (const auto& [key, token] : tokenizer_.named_tokens()) trusted[key] = token;

  OrderedJson untrusted = conversation.keywords != nullptr ? *conversation.keywords : OrderedJson::object();
  // An object copies its members when it grows, so the messages come last.
  if (!conversation.tools.empty()) {
    OrderedJson& tools = untrusted["tools"];
    for (const Tool& tool : conversation.tools) tools.push_back(tool_variable(tool, conversation.fills_blanks));
  }
  untrusted["messages"] = messages_variable(conversation);
  return template_.render(trusted, untrusted);
}

}  // namespace unspool::text
