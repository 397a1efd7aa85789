#include "request/chat/chat_fields.h"

#include <nlohmann/json.hpp>
#include <set>
#include <string>
#include <utility>

#include "base/fail.h"
#include "request/json_values.h"

namespace unspool {
namespace {

/// A value within a field, with the path that an error gives for it.
struct Nested {
  std::string_view field;
  std::string path;
  const OrderedJson& value;

  [[noreturn]] void must_be(std::string_view expected) const {
    refuse_param(std::string(field), "{} must be {}, not {}", path, expected, quote_value(Json(value)));
  }

  /// Null where it is absent.
  Nested operator[](const char* key) const {
    static const OrderedJson kAbsent;
    const auto found = value.find(key);
    return {field, path + '.' + key, found == value.end() ? kAbsent : *found};
  }
  Nested item(std::size_t index) const { return {field, fmt::format("{}[{}]", path, index), value[index]}; }
  bool is_given() const { return !value.is_null(); }

  const std::string& text() const {
    if (!value.is_string()) must_be("a string");
    return value.get_ref<const std::string&>();
  }
  std::string text_or_empty() const { return is_given() ? text() : std::string(); }

  template <class Read>
  auto objects(std::string_view example, Read read) const {
    if (!value.is_array()) must_be(fmt::format("an array of objects such as {}", example));
    std::vector<decltype(read(*this))> all;
    all.reserve(value.size());
    for (std::size_t i = 0; i < value.size(); ++i) {
      if (!value[i].is_object()) item(i).must_be(fmt::format("an object such as {}", example));
      all.push_back(read(item(i)));
    }
    return all;
  }

  /// What OpenAI nests under "function". Its keys may also stand in the object itself.
  Nested function() const {
    if (const Nested type = (*this)["type"]; type.is_given() && type.text() != "function")
      type.must_be(R"("function")");
    Nested inner = (*this)["function"];
    if (!inner.is_given()) return *this;
    if (!inner.value.is_object()) inner.must_be("an object");
    return inner;
  }
};

std::string text_of_part(const Nested& part) {
  const std::string& type = part["type"].text();
  if (type == "refusal") return part["refusal"].text();
  if (type != "text" && type != "input_text" && type != "output_text") {
    refuse_param(std::string(part.field), "{} is of the type {}, but unspool reads only text", part.path,
                 quote_value(Json(type)));
  }
  return part["text"].text();
}

std::string text_of_content(const Nested& content) {
  if (content.value.is_string()) return content.text();
  if (!content.value.is_array()) content.must_be("a string or an array of text parts");
  std::string text;
  const char* separator = "";
  for (const std::string& part : content.objects(R"({"type":"text","text":"Hello"})", text_of_part)) {
    text.append(std::exchange(separator, "\n")).append(part);
  }
  return text;
}

ToolCall call_of_json(const Nested& call) {
  const Nested function = call.function();
  const Nested arguments = function["arguments"];
  if (arguments.is_given() && !arguments.value.is_object() && !arguments.value.is_string()) {
    arguments.must_be("an object, or its JSON as a string");
  }
  return {.id = call["id"].text_or_empty(),
          .name = function["name"].text(),
          .arguments = arguments.value.is_object() ? arguments.value.dump() : arguments.text_or_empty()};
}

// Clients send back whole replies with keys of their own, so an unknown key is no error.
Message message_of_json(const Nested& given) {
  for (const char* key : {"audio", "images", "function_call"}) {
    if (given[key].value.empty()) continue;
    refuse_param(std::string(given.field), "{} has {}, but unspool reads only text and tool_calls", given.path, key);
  }
  Message message{.role = given["role"].text(),
                  .tool_call_id = given["tool_call_id"].text_or_empty(),
                  .name = given["name"].text_or_empty()};
  for (const char* key : {"reasoning_content", "reasoning", "thinking"}) {
    if (message.reasoning.empty()) message.reasoning = given[key].text_or_empty();
  }
  const Nested calls = given["tool_calls"];
  if (calls.is_given()) {
    message.tool_calls = calls.objects(R"({"id":"1","function":{"name":"f","arguments":"{}"}})", call_of_json);
  }
  const Nested content = given["content"];
  const bool needs_content = !given.value.contains("content") && !calls.is_given() && message.reasoning.empty();
  if (content.is_given() || (needs_content && !given["refusal"].is_given())) {
    message.content = text_of_content(content);
  } else {
    message.content = given["refusal"].text_or_empty();
  }
  return message;
}

Tool tool_of_json(const Nested& given) {
  const Nested function = given.function();
  const Nested parameters = function["parameters"];
  const Nested strict = function["strict"];
  if (parameters.is_given() && !parameters.value.is_object()) parameters.must_be("a JSON schema");
  if (strict.is_given() && !strict.value.is_boolean()) strict.must_be("true or false");
  if (function["input_schema"].is_given()) function["input_schema"].must_be("given as parameters");
  Tool tool{.name = function["name"].text(),
            .description = function["description"].text_or_empty(),
            .parameters = parameters.is_given() ? parameters.value.dump() : "",
            .strict = strict.is_given() && strict.value.get<bool>()};

  OrderedJson usual = {{"name", tool.name}};
  if (!tool.description.empty()) usual["description"] = tool.description;
  if (parameters.is_given()) usual["parameters"] = parameters.value;
  const bool is_nested = given["function"].is_given();
  if (is_nested && given.value != OrderedJson{{"type", "function"}, {"function", usual}}) {
    tool.definition = given.value.dump();
  }
  return tool;
}

// Each result of a call may get a copy of its name.
void check_tool_name(const char* field, std::string_view name) {
  if (constexpr std::size_t kMostBytes = 256; name.size() > kMostBytes) {
    refuse_param(field, "{}: a tool's name may have {} bytes, not {}", field, kMostBytes, name.size());
  }
}

}  // namespace

void read_messages(std::string_view name, const OrderedJson& value, Request& to) {
  const Nested messages{name, std::string(name), value};
  to.messages = messages.objects(R"({"role":"user","content":"Hello"})", message_of_json);
  if (to.messages.empty()) refuse_param(std::string(name), "{} is empty", name);
}

void read_tools(std::string_view name, const OrderedJson& value, Request& to) {
  const Nested tools{name, std::string(name), value};
  to.tools = tools.objects(R"({"type":"function","function":{"name":"f"}})", tool_of_json);
}

void read_tool_choice(std::string_view name, const OrderedJson& value, Request& to) {
  using enum ToolChoice::Kind;
  const Nested choice{name, std::string(name), value};
  if (value.is_object()) {
    to.tool_choice = {.kind = kNamed, .name = choice.function()["name"].text()};
    return;
  }
  const std::string word = value.is_string() ? choice.text() : "";
  if (word != "auto" && word != "none" && word != "required") {
    choice.must_be(R"("auto", "none", "required" or {"type":"function","function":{"name":"f"}})");
  }
  to.tool_choice = {.kind = word == "auto" ? kAuto : word == "none" ? kNone : kRequired};
}

void read_chat_template_kwargs(std::string_view name, const OrderedJson& value, Request& to) {
  if (!value.is_object())
    Nested{name, std::string(name), value}.must_be(R"(an object such as {"enable_thinking":false})");
  to.chat_template_kwargs = value.empty() ? "" : value.dump();
}

void check_chat_fields(const Request& request) {
  const ToolChoice& choice = request.tool_choice;
  const bool needs_tool = choice.kind == ToolChoice::Kind::kRequired || choice.kind == ToolChoice::Kind::kNamed;
  if (needs_tool && request.tools.empty())
    refuse_param("tool_choice", "tool_choice asks for a call, but tools is empty");
  if (request.messages.empty()) {
    const char* field = !request.tools.empty()           ? "tools"
                        : request.continue_final_message ? "continue_final_message"
                                                         : nullptr;
    if (field != nullptr) refuse_param(field, "{} needs messages, in place of a prompt", field);
    return;
  }
  if (request.prompt != Prompt{}) refuse_param("messages", "give either messages or a prompt, not both");
  const char* conflict = request.suffix                          ? "suffix"
                         : !request.files.empty()                ? "files"
                         : request.token_healing.value_or(false) ? "token_healing"
                                                                 : nullptr;
  if (conflict != nullptr) refuse_param(conflict, "{} does not work with messages", conflict);

  for (const Message& message : request.messages) {
    for (const ToolCall& call : message.tool_calls) check_tool_name("messages", call.name);
  }
  std::set<std::string_view> names;
  for (const Tool& tool : request.tools) {
    check_tool_name("tools", tool.name);
    if (tool.name.empty()) refuse_param("tools", "a tool has an empty name");
    if (!names.insert(tool.name).second) refuse_param("tools", "two tools are named {}", quote_value(Json(tool.name)));
  }
  if (choice.kind == ToolChoice::Kind::kNamed && !names.contains(choice.name)) {
    refuse_param("tool_choice", "tool_choice names {}, which is not among the tools", quote_value(Json(choice.name)));
  }
}

}  // namespace unspool
