#include "cli/io/reply_printer.h"

#include <fmt/core.h>

#include <utility>

#include "cli/io/plain_text.h"
#include "cli/terminal/console.h"

namespace unspool::cli {

void ReplyPrinter::add(const Completion& delta) {
  if (!delta.reasoning.empty()) {
    log_aside(delta.reasoning);
    is_reasoning_ = true;
  }
  if (delta.text.empty()) return;
  end_reasoning();
  line_is_open_ = false;
  output_.write(delta.text);
  line_is_open_ = true;
}

void ReplyPrinter::finish(const Completion& whole) {
  end_reasoning();
  const bool follows_text = std::exchange(line_is_open_, false) && !whole.tool_calls.empty();
  output_.write(fmt::format("{}{}\n", follows_text ? "\n" : "", format_calls(whole)));
}

void ReplyPrinter::abandon() {
  end_reasoning();
  if (std::exchange(line_is_open_, false)) output_.write("\n");
}

void ReplyPrinter::end_reasoning() {
  if (std::exchange(is_reasoning_, false)) log_line("");
}

}  // namespace unspool::cli
