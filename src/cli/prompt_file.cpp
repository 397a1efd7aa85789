#include "cli/prompt_file.h"

#include <fmt/core.h>

#include <utility>

#include "base/fail.h"
#include "cli/console.h"

namespace unspool::cli {

PromptFile::PromptFile(const Arguments& arguments)
    : lines_(arguments.input.value_or("-")),
      defaults_(arguments.request),
      is_jsonl_(arguments.input_is_jsonl),
      keeps_white_space_(arguments.command == Command::kTokenize && !is_jsonl_) {}

std::optional<Entry> PromptFile::next() {
  std::optional<Line> line = lines_.next();
  if (!line) return std::nullopt;
  Entry entry{.index = next_index_++, .bytes = line->text.size()};
  try {
    entry.request = request_of(std::move(*line));
  } catch (const InputError& error) {
    entry.error = error;
  }
  return entry;
}

InputError PromptFile::report(const Error& error, std::int64_t index) const {
  const auto* input_error = dynamic_cast<const InputError*>(&error);
  const std::string message = fmt::format("line {}: {}", index + 1, error.what());
  log_error(fmt::format("{}: {}", lines_.file().name(), message));
  return InputError(message, input_error != nullptr ? input_error->param() : "");
}

std::optional<Request> PromptFile::request_of(Line line) const {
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
    return parse_request(line.text, defaults_);
  }
  Request request = defaults_;
  request.prompt = std::move(line.text);
  return request;
}

}  // namespace unspool::cli
