#include <fmt/core.h>

#include <algorithm>

#include "cli/batch/cut_outputs.h"
#include "cli/batch/progress.h"
#include "cli/commands/commands.h"
#include "cli/io/output.h"
#include "cli/io/plain_text.h"
#include "cli/io/reply_printer.h"
#include "cli/terminal/console.h"

namespace unspool::cli {
namespace {

std::string timing_line(const Result& result) {
  std::size_t tokens = 0;
  for (const Completion& choice : result.choices) tokens += choice.token_ids.size();
  const Timings& timings = result.timings;
  std::string line = fmt::format("{} prompt tokens, {} generated in {:.0f} ms", result.prompt_token_ids.size(), tokens,
                                 timings.total_ms);
  if (tokens > 0) line += fmt::format("; first token {:.1f} ms", timings.first_token_ms);
  if (tokens > result.choices.size()) {
    const double seconds = (timings.total_ms - timings.first_token_ms) / 1000;
    line += fmt::format(", then {:.1f} tokens/s", static_cast<double>(tokens - result.choices.size()) / seconds);
  }
  if (result.truncated_tokens > 0) line += fmt::format("; {} prompt tokens cut", result.truncated_tokens);
  if (result.seed) line += fmt::format("; seed {}", *result.seed);
  return line;
}

/// A bad request is reported as a result would be, but without the wait for the weights.
Engine load_engine(const Arguments& arguments, Output& output) {
  EngineOptions options = arguments.engine;
  options.workload = {arguments.request};
  options.refuse_bad_workload = true;
  try {
    return Engine(arguments.model, options);
  } catch (const InputError& error) {
    const bool of_request = std::ranges::count(request_fields(), error.param(), &RequestField::name) > 0;
    if (arguments.json && of_request) output.write(to_json(error, 0) + '\n', false);
    throw;
  }
}

}  // namespace

ExitStatus generate_one(const Arguments& arguments) {
  const Request& request = arguments.request;
  Output output(arguments.output);
  Engine engine = load_engine(arguments, output);
  const EngineInfo& info = engine.info();

  Stream stream = engine.submit(request);
  const bool streams = !arguments.json && info.has_tokenizer && stream.choices() == 1 && !output.would_replace();
  ReplyPrinter printer(output);
  Result result;
  try {
    while (const std::optional<Event> event = streams ? stream.next() : std::nullopt) printer.add(event->delta);
    result = stream.result();
  } catch (const Error& error) {
    if (arguments.json) output.write(to_json(error, 0) + '\n', false);
    printer.abandon();
    throw;
  }

  if (streams) {
    printer.finish(result.choices.front());
  } else {
    output.write((arguments.json ? to_json(result, request, 0) : format_choices(result, info.has_tokenizer, '\n')) +
                 '\n');
  }
  CutOutputs cuts;
  cuts.add(request, result);
  cuts.log(info.context);
  log_line(timing_line(result) + draft_summary(engine.stats()));
  return kDone;
}

}  // namespace unspool::cli
