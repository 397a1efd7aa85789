#include "cli/commands.h"
#include "cli/output.h"
#include "cli/plain_text.h"
#include "cli/prompt_file.h"
#include "unspool/tokenizer.h"

namespace unspool::cli {
namespace {

std::vector<TokenId> ids_of(const Prompt& prompt, const Tokenizer& tokenizer) {
  const auto* text = std::get_if<std::string>(&prompt);
  return text != nullptr ? tokenizer.encode(*text) : std::get<std::vector<TokenId>>(prompt);
}

ExitStatus tokenize_file(const Arguments& arguments) {
  PromptFile file(arguments);
  Output output(arguments.output, &file.lines().file());
  const Tokenizer tokenizer(arguments.model, arguments.engine.callbacks);
  output.start();

  ExitStatus status = kDone;
  while (std::optional<Entry> entry = file.next()) {
    std::vector<TokenId> ids;
    try {
      if (entry->request) ids = ids_of(entry->request->prompt, tokenizer);
    } catch (const InputError& error) {
      entry->error = error;
    }
    if (entry->error) {
      file.report(PromptFile::locate(*entry->error, entry->index).what());
      status = kBadInput;
    }
    output.write(format_ids(ids) + '\n');
  }
  return status;
}

}  // namespace

ExitStatus tokenize(const Arguments& arguments) {
  if (arguments.input) return tokenize_file(arguments);
  Output output(arguments.output);
  const Tokenizer tokenizer(arguments.model, arguments.engine.callbacks);
  output.write(format_ids(ids_of(arguments.request.prompt, tokenizer)) + '\n');
  return kDone;
}

}  // namespace unspool::cli
