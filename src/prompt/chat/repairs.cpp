#include "prompt/chat/repairs.h"

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <unordered_map>
#include <utility>

namespace unspool::text {
namespace {

bool is_instruction(const Message& message) { return message.role == "system" || message.role == "developer"; }

void append_paragraph(std::string& text, std::string_view more) {
  if (!text.empty() && !more.empty()) text += "\n\n";
  text += more;
}

void write_calls_as_text(Message& message, const CallMarkers& markers) {
  std::vector<std::string> calls;
  calls.reserve(message.tool_calls.size());
  for (const ToolCall& call : message.tool_calls) {
    const std::string name = Json(call.name).dump(-1, ' ', false, Json::error_handler_t::replace);
    const std::string json =
        fmt::format(R"({{"name": {}, "arguments": {}}})", name, call.arguments.empty() ? "{}" : call.arguments);
    calls.push_back(markers.closing.empty() ? json : fmt::format("{}\n{}\n{}", markers.opening, json, markers.closing));
  }
  if (!message.content.empty() && (!markers.closing.empty() || markers.opening.empty())) message.content += '\n';
  message.content += markers.closing.empty() ? fmt::format("{}[{}]", markers.opening, fmt::join(calls, ", "))
                                             : fmt::format("{}", fmt::join(calls, "\n"));
  message.tool_calls.clear();
}

/// Gives each call a turn of its own, which its result follows.
std::vector<Message> with_single_calls(std::span<const Message> messages) {
  std::vector<Message> singles;
  for (std::size_t next = 0; next < messages.size();) {
    const Message& message = messages[next++];
    if (message.tool_calls.size() < 2) {
      singles.push_back(message);
      continue;
    }
    std::vector<std::vector<const Message*>> results(message.tool_calls.size());
    std::unordered_map<std::string_view, std::size_t> places;
    for (std::size_t i = 0; i < results.size(); ++i) places.emplace(message.tool_calls[i].id, i);
    const bool ids_differ = places.size() == results.size();
    for (std::size_t count = 0; next < messages.size() && messages[next].role == "tool"; ++next, ++count) {
      const auto place = ids_differ ? places.find(messages[next].tool_call_id) : places.end();
      results[place != places.end() ? place->second : std::min(count, results.size() - 1)].push_back(&messages[next]);
    }
    for (std::size_t i = 0; i < results.size(); ++i) {
      singles.push_back(i == 0 ? message : Message{.role = message.role});
      singles.back().tool_calls = {message.tool_calls[i]};
      for (const Message* result : results[i]) singles.push_back(*result);
    }
  }
  return singles;
}

/// Takes a conversation's messages in order.
class Repairer {
 public:
  explicit Repairer(const TemplateTraits& traits) : traits_(traits) {}

  void add(Message message) {
    if (is_instruction(message)) return add_instruction(std::move(message));
    has_turns_ = true;
    if (message.role == "tool" && !traits_.takes_results) return add_as_user(message.content);
    const bool is_plain = message.role == "user" || message.role == "assistant";
    const bool repeats = is_plain && follows(message.role) && messages_.back().tool_calls.empty();
    if (repeats && (last_was_made_ || !traits_.takes_repeated_roles)) {
      append_paragraph(messages_.back().content, message.content);
      append_paragraph(messages_.back().reasoning, message.reasoning);
      messages_.back().tool_calls = std::move(message.tool_calls);
    } else if (message.role == "user" && !traits_.takes_repeated_roles && last_was_made_ && follows("tool")) {
      append_paragraph(messages_.back().content, message.content);
    } else {
      messages_.push_back(std::move(message));
    }
    last_was_made_ = false;
  }

  std::vector<Message> take() { return std::move(messages_); }

 private:
  bool follows(std::string_view role) const { return !messages_.empty() && messages_.back().role == role; }

  void add_instruction(Message message) {
    const bool is_first = messages_.empty();
    if (!(is_first ? traits_.takes_developer : traits_.takes_later_developer)) message.role = "system";
    const bool has_place = message.role == "developer" || (is_first     ? traits_.takes_system
                                                           : has_turns_ ? traits_.takes_later_system
                                                                        : traits_.takes_several_systems);
    if (has_place && !last_was_made_) {
      messages_.push_back(std::move(message));
    } else if (!has_turns_ && !is_first) {
      append_paragraph(messages_.back().content, message.content);
    } else {
      add_as_user(message.content);
    }
  }

  // A template that counts turns expects a reply after a result.
  void add_as_user(const std::string& content) {
    if (follows("user") || (follows("tool") && !traits_.takes_repeated_roles)) {
      append_paragraph(messages_.back().content, content);
    } else {
      messages_.push_back({.role = "user", .content = content});
    }
    last_was_made_ = true;
  }

  const TemplateTraits& traits_;
  std::vector<Message> messages_;
  /// Whether anything but instructions has come.
  bool has_turns_ = false;
  /// Whether the last message ends in text of another role.
  bool last_was_made_ = false;
};

}  // namespace

std::vector<Message> repair_conversation(std::span<const Message> messages, const TemplateTraits& traits,
                                         const CallMarkers& markers) {
  std::vector<Message> copies =
      traits.takes_parallel_calls ? std::vector(messages.begin(), messages.end()) : with_single_calls(messages);
  Repairer repairer(traits);
  for (Message& message : copies) {
    if (!traits.takes_calls && !message.tool_calls.empty()) write_calls_as_text(message, markers);
    repairer.add(std::move(message));
  }
  return repairer.take();
}

}  // namespace unspool::text
