#include "cli/text_arguments.h"

#include <algorithm>
#include <array>
#include <limits>

namespace unspool::cli {
namespace {

void add_text_count(CLI::App& command, const char* flag, int& count, const char* description) {
  command.add_option(flag, count, description)
      ->type_name("N")
      ->check(CLI::Range(1, std::numeric_limits<int>::max()).description(""));
}

void add_common_arguments(CLI::App& command, TextOptions& options, const char* subject) {
  command
      .add_option("--prompt-prefix", options.prompt_prefix,
                  std::string("Text to put before ") + subject + " (default: the model's)")
      ->type_name("TEXT");
  command
      .add_option("--prompt-name", options.prompt_name, "Put this one of the model's own prompts there, such as query")
      ->type_name("NAME");
  command.add_flag("--truncate", options.truncate,
                   "Cut a text that is too long, and say so, where it would be refused");
  add_text_count(command, "--max-prompt-tokens", options.max_prompt_tokens, "A lower limit than the model's");
  command.add_flag("--json")->description("Results are JSON lines with or without it");
}

}  // namespace

void add_embed_arguments(CLI::App& command, Arguments& arguments) {
  TextOptions& options = arguments.texts.options;
  add_common_arguments(command, options, "each text");
  add_text_count(command, "--dimensions", options.dimensions, "Keep only the first N values, before normalising");
  command
      .add_option_function<std::string>(
          "--normalize", [&options](const std::string& word) { options.normalize = word == "on"; },
          "Give vectors a length of 1 (default: as the model's files say)")
      ->type_name("on|off")
      ->check(CLI::IsMember({"on", "off"}).description(""));
}

void add_rerank_arguments(CLI::App& command, Arguments& arguments) {
  command.add_option("QUERY", arguments.texts.query, "What each text of --input is scored against")
      ->type_name("TEXT")
      ->required();
  add_common_arguments(command, arguments.texts.options, "the query");
}

bool concerns_texts(std::string_view option) {
  constexpr auto kOptions = std::to_array<std::string_view>(
      {"device", "tier", "dtype", "quantize", "threads", "context", "max_batch", "memory", "step_tokens"});
  return std::ranges::count(kOptions, option) > 0;
}

}  // namespace unspool::cli
