#include "prompt/chat/chat_template.h"

#include <utility>

namespace unspool::text {

ChatTemplate::ChatTemplate(Tokenizer tokenizer, TemplateSources sources)
    : tokenizer_(std::move(tokenizer)), sources_(std::move(sources)) {}

std::string_view ChatTemplate::source(bool has_tools) const {
  return has_tools && !sources_.tool_use.empty() ? sources_.tool_use : sources_.usual;
}

}  // namespace unspool::text
