#include "cli/batch/affixes.h"

#include "base/fail.h"

namespace unspool::cli {

void Affixes::add_to(Request& request) const {
  const bool has_text = !prefix.empty() || !suffix.empty();
  auto* text = std::get_if<std::string>(&request.prompt);
  if (text != nullptr && text->empty() && !request.messages.empty()) {
    if (has_text) refuse_param("messages", "--prompt-prefix and --prompt-suffix go around a prompt, not messages");
    return;
  }
  if (as_message) {
    if (text == nullptr) refuse_param("prompt", "--chat makes a message of text, not of token ids");
    request.messages.push_back({.role = "user", .content = prefix + *text + suffix});
    text->clear();
    return;
  }
  if (!has_text) return;
  if (text == nullptr) {
    refuse_param("prompt", "--prompt-{} is text, and cannot go with a prompt of token ids",
                 prefix.empty() ? "suffix" : "prefix");
  }
  text->insert(0, prefix).append(suffix);
  request.uncut_start_bytes = prefix.size();
  request.uncut_end_bytes = suffix.size();
}

}  // namespace unspool::cli
