#include <exception>
#include <new>

#include "cli/commands/commands.h"
#include "cli/io/model_guard.h"
#include "cli/terminal/console.h"
#include "cli/terminal/signals.h"

namespace unspool::cli {
namespace {

ExitStatus run(int argc, const char* const* argv) {
  std::optional<Arguments> arguments = parse_arguments(argc, argv);
  if (!arguments) return kDone;
  if (arguments->command == Command::kDoctor) return run_doctor(*arguments);
  arguments->engine.callbacks = console_callbacks();
  if (arguments->command == Command::kPull) return run_pull(*arguments);
  if (arguments->command == Command::kList) return run_list(*arguments);
  if (arguments->command == Command::kRemove) return run_remove(*arguments);
  arguments->engine.callbacks.on_path = ModelGuard(arguments->output);
  if (arguments->command == Command::kTokenize) return tokenize(*arguments);
  if (arguments->command == Command::kServe) return serve(*arguments);
  if (arguments->pools()) return embed_or_rerank(*arguments);
  arguments->engine.task = "generate";
  if (arguments->command == Command::kTranslate) return translate(*arguments);
  if (arguments->command == Command::kBench) return bench(*arguments);
  if ((arguments->request.logprobs || arguments->request.echo) && !arguments->json) {
    log_line("log-probabilities are shown only with --json");
  }
  if (arguments->command == Command::kChat) return chat(*arguments);
  return arguments->input ? generate_file(*arguments) : generate_one(*arguments);
}

}  // namespace
}  // namespace unspool::cli

int main(int argc, char** argv) {
  using namespace unspool::cli;
  try {
    watch_signals();
    return run(argc, argv);
  } catch (const unspool::InputError& error) {
    log_error(error.what());
    return kBadInput;
  } catch (const std::bad_alloc&) {
    log_error("out of memory");
  } catch (const std::exception& error) {
    log_error(error.what());
  }
  return kFailure;
}
