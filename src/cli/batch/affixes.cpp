#include "cli/batch/affixes.h"

#include "base/fail.h"

namespace unspool::cli {

void Affixes::add_to(Request& request) const {
  if (prefix.empty() && suffix.empty()) return;
  auto* text = std::get_if<std::string>(&request.prompt);
  if (text == nullptr) {
    refuse_param("prompt", "--prompt-{} is text, and cannot go with a prompt of token ids",
                 prefix.empty() ? "suffix" : "prefix");
  }
  text->insert(0, prefix).append(suffix);
  request.uncut_start_bytes = prefix.size();
  request.uncut_end_bytes = suffix.size();
}

}  // namespace unspool::cli
