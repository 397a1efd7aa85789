// `embed` and `rerank`, which differ only in the query.

#include "base/fail.h"
#include "cli/commands/commands.h"
#include "cli/terminal/console.h"
#include "cli/texts/npy.h"
#include "cli/texts/text_run.h"

namespace unspool::cli {
namespace {

ExitStatus embed_one(const Arguments& arguments) {
  Output output(arguments.output);
  Engine engine(arguments.model, arguments.engine);
  TextRequest request = arguments.texts;
  request.texts = {arguments.request.prompt};
  request.keeps_going = true;
  const Embeddings result = engine.submit_texts(request).take();
  const TextOutcome& text = result.texts.front();
  if (text.error) std::rethrow_exception(text.error);
  if (text.truncated_tokens > 0) log_line(fmt::format("{} tokens cut", text.truncated_tokens));
  if (is_npy_path(arguments.output)) {
    output.write(npy_header(1, result.width).append(npy_bytes(result.values)));
  } else {
    output.write(
        fmt::format("{{\"index\":0,{}}}\n", json_members({result.values, text.truncated_tokens}, /*is_score=*/false)));
  }
  return kDone;
}

}  // namespace

ExitStatus embed_or_rerank(Arguments arguments) {
  arguments.engine.task = arguments.command == Command::kEmbed ? "embed" : "rerank";
  arguments.json = true;
  if (!arguments.input) return embed_one(arguments);
  PromptFile input(arguments);
  Output output(arguments.output, &input.file());
  const bool is_array = is_npy_path(arguments.output);
  if (is_array && !output.is_own_file()) {
    refuse_param("output", "an array's header is written last, but {} is not a regular file", arguments.output);
  }
  Engine engine(arguments.model, arguments.engine);
  // A request without texts shows a wrong option, and the length of a result.
  const int width = engine.submit_texts(arguments.texts).take().width;
  const std::unique_ptr<TextSink> sink =
      is_array ? npy_sink(arguments, input, output, width) : json_lines_sink(arguments, input, output);
  const ExitStatus status = TextRun(arguments, input, *sink, engine).run();
  output.finish();
  return status;
}

}  // namespace unspool::cli
