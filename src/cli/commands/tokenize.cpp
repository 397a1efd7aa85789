#include "cli/batch/prompt_file.h"
#include "cli/commands/commands.h"
#include "cli/io/output.h"
#include "cli/io/plain_text.h"
#include "unspool/tokenizer.h"

namespace unspool::cli {
namespace {

Tokenizer load_tokenizer(const Arguments& arguments) {
  return {arguments.model, arguments.engine.callbacks, arguments.engine.fim_template, arguments.engine.chat_template};
}

ExitStatus tokenize_file(const Arguments& arguments) {
  PromptFile file(arguments);
  Output output(arguments.output, &file.file());
  const Tokenizer tokenizer = load_tokenizer(arguments);

  ExitStatus status = kDone;
  while (std::optional<Entry> entry = file.next()) {
    std::vector<TokenId> ids;
    try {
      if (entry->request) ids = tokenizer.encode_prompt(*entry->request);
    } catch (const InputError& error) {
      entry->error = error;
    }
    if (entry->error) {
      file.report(file.locate(*entry->error, entry->index).what());
      status = kBadInput;
    }
    output.write(format_ids(ids) + '\n', entry->request && !entry->error);
  }
  output.finish();
  return status;
}

}  // namespace

ExitStatus tokenize(const Arguments& arguments) {
  if (arguments.input) return tokenize_file(arguments);
  Output output(arguments.output);
  const Tokenizer tokenizer = load_tokenizer(arguments);
  output.write(format_ids(tokenizer.encode_prompt(arguments.request)) + '\n');
  return kDone;
}

}  // namespace unspool::cli
