#include <fmt/core.h>

#include <atomic>
#include <chrono>
#include <csignal>
#include <utility>

#include "base/fail.h"
#include "cli/batch/cut_outputs.h"
#include "cli/commands/commands.h"
#include "cli/io/reply_printer.h"
#include "cli/terminal/console.h"
#include "cli/terminal/line_editor.h"
#include "cli/terminal/signals.h"

namespace unspool::cli {
namespace {

/// A conversation in the terminal.
class Chat {
 public:
  Chat(const Arguments& arguments, Engine& engine)
      : engine_(engine),
        output_(arguments.output),
        is_json_(arguments.json),
        opening_(arguments.request.messages),
        request_(arguments.request) {
    request_.n = 1;
    request_.truncate = true;
  }

  void start_over() { request_.messages = opening_; }
  /// Any thread may call it.
  void stop_reply() { is_stopped_ = true; }

  /// A message that is refused leaves the conversation as it was.
  void answer(std::string text) {
    is_stopped_ = false;
    request_.messages.push_back({.role = "user", .content = std::move(text)});
    ReplyPrinter printer(output_);
    try {
      const Result result = show_reply(printer);
      const Completion& reply = result.choices.front();
      request_.messages.push_back(
          {.role = "assistant", .content = reply.text, .reasoning = reply.reasoning, .tool_calls = reply.tool_calls});
      if (result.truncated_tokens > 0) log_line("the context is full, so the model no longer sees the first turns");
      CutOutputs cuts;
      cuts.add(request_, result);
      cuts.log(engine_.info().context);
    } catch (const InputError& error) {
      printer.abandon();
      log_error(error.what());
      request_.messages.pop_back();
    }
  }

 private:
  Result show_reply(ReplyPrinter& printer) {
    Stream stream = engine_.submit(request_);
    for (;;) {
      if (is_stopped_) stream.cancel();
      if (!stream.wait_for_event(std::chrono::milliseconds(20))) continue;
      const std::optional<Event> event = stream.next();
      if (!event) break;
      if (!is_json_) printer.add(event->delta);
    }
    Result result = stream.result();
    if (is_json_) {
      output_.write(to_json(result, request_, replies_++) + '\n');
    } else {
      printer.finish(result.choices.front());
    }
    return result;
  }

  Engine& engine_;
  Output output_;
  bool is_json_;
  std::vector<Message> opening_;
  Request request_;
  std::int64_t replies_ = 0;
  std::atomic<bool> is_stopped_ = false;
};

/// Meets a missing template before the weights are fetched.
void try_template(const Arguments& arguments) {
  Request request = arguments.request;
  request.messages.push_back({.role = "user", .content = "Hello"});
  Tokenizer(arguments.model, arguments.engine.callbacks, {}, arguments.engine.chat_template).encode_prompt(request);
}

}  // namespace

ExitStatus chat(const Arguments& arguments) {
  if (arguments.request.n > 1) refuse_param("n", "a conversation goes on from one reply; --n needs a MESSAGE");
  try_template(arguments);
  EngineOptions options = arguments.engine;
  options.interactive = true;
  if (options.max_batch == 0 && arguments.request.num_beams.value_or(1) == 1) options.max_batch = 1;
  Engine engine(arguments.model, options);

  Chat conversation(arguments, engine);
  LineEditor editor;
  const InterruptAction on_interrupt([&] { conversation.stop_reply(); });
  const SignalAction on_termination([&] {
    editor.restore_terminal();
    leave_terminal();
    die_by(SIGTERM);
  });
  log_line("Ctrl-C stops a reply, /new starts over, and Ctrl-D leaves.");
  while (std::optional<std::string> line = editor.read()) {
    if (*line == "/exit") return kDone;
    if (*line == "/new") {
      conversation.start_over();
    } else if (line->find_first_not_of(" \t\n") != std::string::npos) {
      conversation.answer(std::move(*line));
    }
  }
  leave_terminal();
  return kDone;
}

}  // namespace unspool::cli
