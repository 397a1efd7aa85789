// A conversation's prompt, which `truncate` shortens by whole turns.

#include "request/chat/chat_prompt.h"

#include <algorithm>
#include <utility>

namespace unspool {
namespace {

/// Instructions stay, wherever they stand.
std::vector<Message> messages_from(const std::vector<Message>& messages, std::size_t first) {
  std::vector<Message> kept;
  for (std::size_t i = 0; i < messages.size(); ++i) {
    if (i >= first || messages[i].role == "system" || messages[i].role == "developer") kept.push_back(messages[i]);
  }
  return kept;
}

/// From the earliest of the user's turns with which it fits, or else from the last.
text::ChatPrompt write_last_turns(const text::ChatTemplate& chat, const Request& request, int budget) {
  std::vector<std::size_t> starts;
  for (std::size_t i = 0; i < request.messages.size(); ++i) {
    if (request.messages[i].role == "user") starts.push_back(i);
  }
  if (starts.empty()) starts.push_back(0);
  const auto write_from = [&](std::size_t first) {
    return chat.write(request, messages_from(request.messages, first));
  };
  return write_from(*std::partition_point(
      starts.begin(), starts.end() - 1, [&](std::size_t first) { return std::ssize(write_from(first).ids) > budget; }));
}

}  // namespace

void encode_chat(const text::ChatTemplate& chat, const ModelDefaults& defaults, const ModelLimits& limits,
                 EncodedRequest& encoded) {
  const Request& request = encoded.request;
  text::ChatPrompt prompt = chat.write(request, request.messages);
  const std::ptrdiff_t whole = std::ssize(prompt.ids);
  if (const std::optional<int> budget = truncated_length(request, defaults, limits, whole)) {
    prompt = write_last_turns(chat, request, *budget);
    encoded.truncated = static_cast<int>(whole - std::ssize(prompt.ids));
  }
  encoded.prompt = std::move(prompt.ids);
  encoded.end_tokens = std::move(prompt.end_tokens);
  encoded.chat = std::move(prompt);
}

}  // namespace unspool
