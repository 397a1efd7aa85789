#pragma once

#include <span>
#include <string_view>

#include "base/json.h"
#include "jinja/template.h"
#include "tokenizer/tokenizer.h"
#include "unspool/chat.h"

namespace unspool::text {

/// How a template wants earlier calls. The defaults are the form that transformers documents.
struct CallForm {
  bool has_nine_character_ids = false;
  bool has_string_arguments = false;
  /// Beside calls, for a message without text.
  bool has_null_content = false;
};

struct Conversation {
  std::span<const Message> messages;
  std::span<const Tool> tools;
  /// Further variables, or null.
  const OrderedJson* keywords = nullptr;
  CallForm form;
  bool opens_reply = true;
  /// Adds what clients may leave out but some templates need: a tool's description and parameters, a result's name,
  /// an object for a call's arguments.
  bool fills_blanks = false;
};

/// Runs a template with the variables that transformers gives it. All of a conversation's text is untrusted.
class Renderer {
 public:
  /// Both throw InputError.
  Renderer(std::string_view source, const Tokenizer& tokenizer);
  jinja::Rendered render(const Conversation& conversation) const;

 private:
  jinja::Template template_;
  Tokenizer tokenizer_;
};

}  // namespace unspool::text
