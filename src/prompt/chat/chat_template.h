#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "prompt/chat/template_files.h"
#include "tokenizer/tokenizer.h"
#include "unspool/request.h"

namespace unspool::text {

struct ChatPrompt {
  /// The template that wrote it, which lives as long as the ChatTemplate.
  std::string_view source;
  std::string text;
  std::vector<TokenId> ids;
  /// What the template writes at the end of a reply.
  std::vector<TokenId> end_tokens;
};

/// Turns a conversation into a prompt. Any number of threads may use it at once.
class ChatTemplate {
 public:
  ChatTemplate(Tokenizer tokenizer, TemplateSources sources);

  /// Empty where the model has no template.
  std::string_view source(bool has_tools = false) const;

 private:
  Tokenizer tokenizer_;
  TemplateSources sources_;
};

}  // namespace unspool::text
