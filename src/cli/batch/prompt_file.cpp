#include "cli/batch/prompt_file.h"

#include <fmt/core.h>

#include "base/fail.h"
#include "cli/terminal/console.h"

namespace unspool::cli {

void prepend(const std::string& prefix, Prompt& prompt) {
  if (prefix.empty()) return;
  auto* text = std::get_if<std::string>(&prompt);
  if (text == nullptr) refuse_param("prompt", "--prompt-prefix is text, and cannot go before a prompt of token ids");
  text->insert(0, prefix);
}

PromptFile::PromptFile(const Arguments& arguments)
    : lines_(arguments.input.value_or("-")),
      defaults_(arguments.request),
      prefix_(arguments.prompt_prefix),
      is_jsonl_(arguments.input_is_jsonl),
      keeps_white_space_(arguments.command == Command::kTokenize && !is_jsonl_) {}

std::optional<Entry> PromptFile::next() {
  const std::optional<Line> line = lines_.next();
  if (!line) return std::nullopt;
  Entry entry{.index = next_index_++, .bytes = prefix_.size() + line->text.size()};
  try {
    entry.request = request_of(*line);
  } catch (const InputError& error) {
    entry.error = error;
  }
  return entry;
}

InputError PromptFile::locate(const Error& error, std::int64_t index) {
  const auto* input_error = dynamic_cast<const InputError*>(&error);
  return InputError(fmt::format("line {}: {}", index + 1, error.what()),
                    input_error != nullptr ? input_error->param() : "");
}

void PromptFile::report(std::string_view message) const {
  log_error(fmt::format("{}: {}", lines_.file().name(), message));
}

std::optional<Request> PromptFile::request_of(const Line& line) const {
  if (line.overlong) refuse("the line is longer than {} MiB", kMaxLineBytes >> 20);
  if (line.text.find_first_not_of(keeps_white_space_ ? "" : " \t") == std::string::npos) return std::nullopt;
  if (line.text.find('\0') != std::string::npos) {
    refuse("the line holds a NUL byte: the file is binary, or UTF-16 without a byte-order mark");
  }
  if (is_jsonl_) {
    // A JSON array, a code fence or a comment would otherwise be blamed on some character inside it.
    if (line.text[line.text.find_first_not_of(" \t")] != '{') {
      refuse(R"(each line must be one JSON object, such as {{"prompt":"Hello"}})");
    }
    Request request = parse_request(line.text, defaults_);
    prepend(prefix_, request.prompt);
    return request;
  }
  Request request = defaults_;
  request.prompt = prefix_ + line.text;
  return request;
}

}  // namespace unspool::cli
