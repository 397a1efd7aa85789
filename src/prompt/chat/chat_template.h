#pragma once

// Turns a conversation into a prompt, as transformers' apply_chat_template does, but loses none of it and lets none of
// its text become a marker.
//
//   template_files.h    where a model keeps its templates
//   renderer.h          a conversation as a template's variables
//   template_traits.h   what a template keeps, and which markers it writes
//   repairs.h           reshapes what a template would drop or refuse
//   guarded_text.h      which bytes of the prompt may be markers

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

/// A model's templates. Each is parsed when a chat first needs it. Any number of threads may use it at once.
class ChatTemplate {
 public:
  ChatTemplate(Tokenizer tokenizer, TemplateSources sources);
  ~ChatTemplate();

  /// Empty where the model has no template.
  std::string_view source(bool has_tools = false) const;

  /// Takes `messages` in place of the request's own. Throws InputError, naming the field.
  ChatPrompt write(const Request& request, std::span<const Message> messages) const;

 private:
  struct Parsed;

  const Parsed& parsed(bool has_tools) const;

  Tokenizer tokenizer_;
  TemplateSources sources_;
  std::unique_ptr<Parsed> usual_, tool_use_;
};

}  // namespace unspool::text
