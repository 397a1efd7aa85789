#include "prompt/chat/chat_template.h"

#include <algorithm>
#include <mutex>
#include <nlohmann/json.hpp>
#include <optional>
#include <utility>

#include "base/fail.h"
#include "base/printable.h"
#include "prompt/chat/guarded_text.h"
#include "prompt/chat/repairs.h"

namespace unspool::text {
namespace {

void check_chat_text(const char* field, std::string_view text) {
  try {
    check_utf8(text);
  } catch (const InputError& error) {
    refuse_param(field, "{}: {}", field, error.what());
  }
}

void check_conversation(const Request& request, std::span<const Message> messages) {
  for (const Message& message : messages) {
    if (message.role.empty()) refuse_param("messages", "a message has an empty role");
    for (const std::string* text :
         {&message.role, &message.content, &message.reasoning, &message.name, &message.tool_call_id}) {
      check_chat_text("messages", *text);
    }
    for (const ToolCall& call : message.tool_calls) {
      for (const std::string* text : {&call.id, &call.name, &call.arguments}) check_chat_text("messages", *text);
    }
  }
  for (const Tool& tool : request.tools) {
    for (const std::string* text : {&tool.name, &tool.description}) check_chat_text("tools", *text);
  }
  if (request.continue_final_message && !messages.back().tool_calls.empty()) {
    refuse_param("continue_final_message", "continue_final_message goes on with text, but the last message has calls");
  }
}

OrderedJson keywords_of(const Request& request) {
  constexpr const char* kField = "chat_template_kwargs";
  if (request.chat_template_kwargs.empty()) return OrderedJson::object();
  OrderedJson keywords;
  try {
    keywords = parse_ordered_json(request.chat_template_kwargs, kField);
  } catch (const InputError& error) {
    throw InputError(error.what(), kField);
  }
  if (!keywords.is_object()) refuse_param(kField, "{} must be a JSON object", kField);
  for (const char* name : {"messages", "tools"}) {
    if (keywords.contains(name)) refuse_param(kField, "{} cannot set {}, which is a request field", kField, name);
  }
  return keywords;
}

/// A template that ignores earlier calls still names the marker that its model starts one with.
CallMarkers stand_ins_for_calls(std::string_view source, Exemptions& exemptions) {
  const auto stand_in = [&](std::string_view marker) {
    return exemptions.placeholders.emplace_back(new_placeholder(), marker).first;
  };
  if (source.find("<|tool_call|>") != std::string_view::npos) return {.opening = stand_in("<|tool_call|>")};
  if (source.find("</tool_call>") == std::string_view::npos) return {};
  return {.opening = stand_in("<tool_call>"), .closing = stand_in("</tool_call>")};
}

jinja::Rendered render_leniently(const Renderer& renderer, Conversation& conversation) {
  try {
    return renderer.render(conversation);
  } catch (const InputError& error) {
    try {
      conversation.fills_blanks = true;
      return renderer.render(conversation);
    } catch (const InputError&) {
      conversation.fills_blanks = false;
    }
    refuse_param("messages", "the chat template fails on this conversation: {}", error.what());
  }
}

void refuse_loss(const Loss& loss, const Request& request) {
  if (loss.has_tools && request.tool_choice.kind != ToolChoice::Kind::kNone) {
    refuse_param("tools",
                 "the model's chat template has no place for tools; use a model that calls tools, or give a template "
                 "that has one with --chat-template FILE");
  }
  if (loss.role)
    refuse_param("messages", "the chat template leaves out a message of the role \"{}\"", printable(*loss.role));
  if (loss.has_calls) refuse_param("messages", "the chat template leaves out some of the tool_calls");
}

}  // namespace

struct ChatTemplate::Parsed {
  std::once_flag once;
  std::optional<Renderer> renderer;
  std::string problem;
  TemplateTraits traits;
};

ChatTemplate::ChatTemplate(Tokenizer tokenizer, TemplateSources sources)
    : tokenizer_(std::move(tokenizer)),
      sources_(std::move(sources)),
      usual_(std::make_unique<Parsed>()),
      tool_use_(std::make_unique<Parsed>()) {}

ChatTemplate::~ChatTemplate() = default;

std::string_view ChatTemplate::source(bool has_tools) const {
  return has_tools && !sources_.tool_use.empty() ? sources_.tool_use : sources_.usual;
}

const ChatTemplate::Parsed& ChatTemplate::parsed(bool has_tools) const {
  const std::string_view text = source(has_tools);
  if (text.empty() && sources_.problem.empty()) {
    refuse_param("messages",
                 "the model has no chat template: use its Instruct or Chat version, give a template with "
                 "--chat-template FILE, or send a plain prompt");
  }
  Parsed& chosen = has_tools && !sources_.tool_use.empty() ? *tool_use_ : *usual_;
  std::call_once(chosen.once, [&] {
    chosen.problem = sources_.problem;
    try {
      chosen.traits = probe_template(chosen.renderer.emplace(text, tokenizer_), text, tokenizer_);
    } catch (const InputError& error) {
      chosen.problem = error.what();
    }
  });
  if (!chosen.problem.empty()) {
    refuse_param("messages", "the model's chat template cannot be used, so give another with --chat-template FILE: {}",
                 chosen.problem);
  }
  return chosen;
}

ChatPrompt ChatTemplate::write(const Request& request, std::span<const Message> messages) const {
  const bool has_tools = !request.tools.empty();
  const Parsed& chosen = parsed(has_tools);
  check_conversation(request, messages);
  const OrderedJson keywords = keywords_of(request);

  Exemptions exemptions;
  const std::optional<TokenId> think = tokenizer_.find_marker("</think>");
  if (think && !tokenizer_.is_special(*think)) exemptions.reasoning_of = messages;
  const CallMarkers call_markers =
      chosen.traits.takes_calls ? CallMarkers() : stand_ins_for_calls(source(has_tools), exemptions);
  const std::string open_end = request.continue_final_message ? new_placeholder() : "";

  const auto attempt = [&](const TemplateTraits& traits) {
    std::vector<Message> repaired = repair_conversation(messages, traits, call_markers);
    if (!open_end.empty()) repaired.back().content += open_end + ' ';
    Conversation conversation{.messages = repaired,
                              .tools = request.tools,
                              .keywords = &keywords,
                              .form = traits.form,
                              .opens_reply = open_end.empty()};
    jinja::Rendered rendered = render_leniently(*chosen.renderer, conversation);
    return std::pair(std::move(rendered), find_loss(*chosen.renderer, conversation));
  };
  auto result = attempt(chosen.traits);
  // Mistral's put the system's text in the last message, and only where that is the user's.
  if (result.second.role == "system") {
    TemplateTraits without_system = chosen.traits;
    without_system.takes_system = without_system.takes_several_systems = without_system.takes_later_system = false;
    result = attempt(without_system);
  }
  refuse_loss(result.second, request);
  if (!open_end.empty() && !cut_at(result.first, open_end)) {
    refuse_param("continue_final_message", "the chat template leaves out the end of the last message");
  }

  GuardedText guarded = guard(result.first, exemptions);
  check_chat_text("messages", guarded.text);
  ChatPrompt prompt{.source = source(has_tools)};
  prompt.ids =
      tokenizer_.encode_piece(guarded.text, {.markers = chosen.traits.markers, .untrusted = guarded.untrusted}).ids;
  const std::span<const TokenId> opening = tokenizer_.opening();
  if (sources_.adds_opening && std::ranges::mismatch(opening, prompt.ids).in1 != opening.end()) {
    prompt.ids.insert(prompt.ids.begin(), opening.begin(), opening.end());
  }
  prompt.text = std::move(guarded.text);
  if (chosen.traits.end_of_turn) prompt.end_tokens = {*chosen.traits.end_of_turn};
  return prompt;
}

}  // namespace unspool::text
