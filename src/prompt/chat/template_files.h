#pragma once

#include <filesystem>
#include <string>

namespace unspool::text {

/// The text of a model's chat templates. Either may be empty.
struct TemplateSources {
  std::string usual;
  /// For a conversation with tools, where the model has a second template for that.
  std::string tool_use;
  /// Why the model's files could not be read, which only a chat is told.
  std::string problem;
  /// Puts what the tokenizer opens each text with before a prompt that lacks it. A GGUF file's template may leave that
  /// to the engine.
  bool adds_opening = false;
};

/// The templates that transformers would take from a model's folder.
TemplateSources find_chat_templates(const std::filesystem::path& folder);

/// A user's Jinja file. Throws InputError, naming chat_template, unless it parses.
TemplateSources read_chat_template(const std::filesystem::path& file);

}  // namespace unspool::text
