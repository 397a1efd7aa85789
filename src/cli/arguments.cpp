#include "cli/arguments.h"

#include <fmt/format.h>
#include <unistd.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <limits>

#include "base/byte_size.h"
#include "base/fail.h"
#include "base/utf8.h"
#include "cli/commit.h"
#include "cli/io/key_file.h"
#include "cli/io/line_reader.h"
#include "cli/io/output.h"
#include "cli/io/whole_text.h"
#include "cli/terminal/completion.h"
#include "cli/text_arguments.h"
#include "unspool/options.h"
#include "unspool/self_test.h"
#include "unspool/version.h"

namespace unspool::cli {
namespace {

using Kind = RequestField::Kind;

constexpr const char* kRequestGroup = "Request";
constexpr const char* kEngineGroup = "Engine";
constexpr const char* kAccessGroup = "Access";
constexpr const char* kLimitsGroup = "Limits";

CLI::Range positive() { return {1, std::numeric_limits<int>::max(), "N"}; }

std::string flag_of(const RequestField& field) {
  std::string flag = fmt::format("--{}", field.name);
  std::ranges::replace(flag, '_', '-');
  return flag;
}

void add_request_flag(CLI::App& command, const RequestField& field) {
  const std::string description(field.description);
  CLI::Option* option = nullptr;
  if (field.kind == Kind::kBoolean || field.kind == Kind::kSwitch) {
    option = command.add_flag(flag_of(field), description);
  } else {
    option = command.add_option(flag_of(field), description)->expected(1)->take_all();
    option->type_name(std::string(field.placeholder()));
  }
  option->group(field.kind == Kind::kNeutralOnly ? "" : kRequestGroup);
}

bool is_of_conversation(const RequestField& field) {
  return field.name == "messages" || field.name == "tools" || field.name == "tool_choice" ||
         field.name == "continue_final_message";
}

bool goes_with_prompt(const RequestField& field) {
  if (field.name == "regex" || field.name == "grammar") return false;
  return field.kind == Kind::kText || field.kind == Kind::kFiles || is_of_conversation(field);
}

void add_request_flags(CLI::App& command, bool has_prompt) {
  for (const RequestField& field : request_fields()) {
    if (field.kind != Kind::kPrompt && (has_prompt || !goes_with_prompt(field))) add_request_flag(command, field);
  }
}

/// A conversation has no cursor.
void add_chat_flags(CLI::App& command) {
  for (const RequestField& field : request_fields()) {
    const bool is_of_cursor = field.name == "suffix" || field.name == "files" || field.name == "filename" ||
                              field.name == "token_healing" || field.name == "max_suffix_tokens";
    if (field.kind != Kind::kPrompt && !is_of_cursor) add_request_flag(command, field);
  }
}

/// A document has no place for scores, or for several choices.
void add_translate_flags(CLI::App& command) {
  for (const RequestField& field : request_fields()) {
    const bool has_no_place = field.name == "n" || field.name == "echo" || field.name == "logprobs" ||
                              field.name == "parallel_tool_calls" || field.name == "chat_template_kwargs";
    if (field.kind != Kind::kPrompt && !goes_with_prompt(field) && !has_no_place) add_request_flag(command, field);
  }
}

/// Those that change a prompt's ids.
void add_tokenize_flags(CLI::App& command) {
  for (const RequestField& field : request_fields()) {
    if (goes_with_prompt(field) || field.name == "token_healing" || field.name == "max_prompt_tokens" ||
        field.name == "truncate" || field.name == "chat_template_kwargs") {
      add_request_flag(command, field);
    }
  }
}

/// The words of the command line, last first as CLI11 takes them. A switch is joined to a value that follows it, and
/// leaves any other word, such as a prompt, alone.
std::vector<std::string> words_to_parse(int argc, const char* const* argv) {
  const auto is_switch = [](const std::string& word) {
    return std::ranges::any_of(request_fields(), [&](const RequestField& field) {
      return field.kind == Kind::kSwitch && flag_of(field) == word;
    });
  };
  std::vector<std::string> words;
  for (int i = 1; i < argc; ++i) {
    const std::string word = argv[i];
    const bool is_value = word == "true" || word == "false" || word == "null";
    if (is_value && !words.empty() && is_switch(words.back()) && std::ranges::count(words, "--") == 0) {
      words.back() += '=' + word;
    } else {
      words.push_back(word);
    }
  }
  std::ranges::reverse(words);
  return words;
}

void read_request_flags(const CLI::App& command, Request& request) {
  for (const RequestField& field : request_fields()) {
    const CLI::Option* option = command.get_option_no_throw(flag_of(field));
    if (option == nullptr || option->empty()) continue;
    std::vector<std::string> words = option->results();
    if (!field.repeats()) words.erase(words.begin(), words.end() - 1);
    set_request_field(request, field.name, words);
  }
}

/// All of them, or the one named.
void add_engine_flags(CLI::App& command, EngineOptions& options, std::string_view only = {}) {
  for (const EngineOption& option : engine_options()) {
    if (option.placeholder.empty() || (!only.empty() && option.name != only)) continue;
    const auto set = [&options, &option](const std::string& word) { set_engine_option(options, option.name, word); };
    command.add_option_function<std::string>(option.flag(), set, std::string(option.description))
        ->type_name(std::string(option.placeholder))
        ->group(kEngineGroup);
  }
}

void add_server_flags(CLI::App& command, server::ServerOptions& options) {
  const auto add = [&](const char* flag, auto& value, const char* type, const char* description) {
    return command.add_option(flag, value, description)->type_name(type);
  };
  add("--host", options.host, "ADDRESS", "Where to listen; 0.0.0.0 or :: is everywhere")->capture_default_str();
  add("--port", options.port, "N", "0 takes any free one")
      ->check(CLI::Range(0, 65535).description(""))
      ->capture_default_str();
  add("--editor-context", options.service.editor_context, "N",
      "The most prompt tokens on the editors' routes (default: by the model and the device)")
      ->check(positive().description(""));

  const auto add_list = [&](const char* flag, auto& values, const char* type, const char* description) {
    add(flag, values, type, description)->allow_extra_args(false)->take_all()->delimiter(',')->group(kAccessGroup);
  };
  CLI::Option* key = command.add_option("--api-key", "Clients must send this (default: $UNSPOOL_API_KEY)");
  key->expected(1)->type_name("KEY")->group(kAccessGroup);
  command.add_option("--api-key-file", "Read keys from a file, one a line. Other users can see a flag, but not this")
      ->expected(1)
      ->type_name("FILE")
      ->excludes(key)
      ->group(kAccessGroup);
  command.add_flag("--no-api-key", options.no_api_key, "Listen beyond loopback although there is no key")
      ->group(kAccessGroup);
  command.add_flag("--share-cache", options.service.share_cache, "Let all clients share cached prompts and drafts")
      ->group(kAccessGroup);
  add_list("--allow-host", options.access.hosts, "NAME", "A name by which clients reach this server, or *");
  add_list("--allow-origin", options.access.origins, "ORIGIN", "A site whose pages may call this server, or *");

  const auto add_count = [&](const char* flag, int& value, const char* description) {
    add(flag, value, "N", description)->check(positive().description(""))->capture_default_str()->group(kLimitsGroup);
  };
  const auto add_seconds = [&](const char* flag, double& value, const char* description) {
    const auto set = [flag, &value](const std::string& text) {
      char* end = nullptr;
      value = std::strtod(text.c_str(), &end);
      if (*end != '\0' || !(value > 0 && value <= 1e6))
        refuse("{} must be over 0 and up to 1000000 seconds, not \"{}\"", flag, text);
    };
    command.add_option_function<std::string>(flag, set, description)
        ->type_name("SECONDS")
        ->default_str(fmt::to_string(value))
        ->group(kLimitsGroup);
  };
  server::TransportLimits& limits = options.limits;
  const auto set_body = [&limits](const std::string& text) { limits.body_bytes = parse_bytes("--max-body", text); };
  command.add_option_function<std::string>("--max-body", set_body, "The largest body of a request")
      ->type_name("SIZE")
      ->default_str(fmt::format("{}MiB", limits.body_bytes >> 20))
      ->group(kLimitsGroup);
  add_count("--max-connections", limits.connections, "The most open connections");
  add_count("--max-queue", options.service.limits.queue, "The most prompts that wait or run");
  add_count("--max-choices", options.service.limits.choices, "The largest n of a request");
  add_seconds("--client-timeout", limits.client_seconds,
              "For a client to send a request, or to read what waits for it");
  add_seconds("--idle-timeout", limits.idle_seconds, "Until a connection without a request is closed");
  add_seconds("--drain-timeout", limits.drain_seconds, "For running requests to finish after SIGTERM or Ctrl-C");
}

/// A key that is given but empty is refused: a script's unset variable must not leave the server open.
std::vector<std::string> read_api_keys(const CLI::App& command) {
  if (command.count("--api-key-file") > 0) return read_key_file(command.get_option("--api-key-file")->results().back());
  const bool is_flag = command.count("--api-key") > 0;
  const char* const source = is_flag ? "--api-key" : "UNSPOOL_API_KEY";
  const char* const value = is_flag ? command.get_option(source)->results().back().c_str() : std::getenv(source);
  if (value == nullptr) return {};
  std::string key = value;
  if (CLI::detail::trim(key).empty()) refuse_param("api_key", "{} gives an empty key", source);
  return {key};
}

CLI::App& add_command(CLI::App& app, const char* name, const char* description, Arguments& arguments) {
  CLI::App& command = *app.add_subcommand(name, description);
  command.add_option("MODEL", arguments.model, "A folder, a GGUF file, or a hub name such as Qwen/Qwen2.5-Coder-1.5B")
      ->required();
  return command;
}

/// A whole file as one text.
std::string read_text(const std::string& path, const std::string& output) {
  const File file(path, File::Mode::kRead);
  std::error_code ignored;
  if (file.is_regular() && std::filesystem::equivalent(file.is_standard() ? "/dev/stdin" : path, output, ignored)) {
    refuse_param("output", "the output ({}) is the same file as the input ({})", output, file.name());
  }
  return with_plain_newlines(read_whole(file, kMaxLineBytes).text);
}

/// The places that prompts can come from, of which a command needs exactly one.
class PromptSource {
 public:
  void add_to(CLI::App& command, const char* positional, Arguments& arguments) {
    add_text(command, positional, arguments);
    command.add_option("--prompt-file", prompt_path_, "A file that is one prompt; - is standard input")
        ->type_name("FILE");
    command.add_option("--input", path_, "Many prompts: lines, .jsonl, .json, .csv or .tsv; - is standard input")
        ->type_name("FILE");
    command.add_option("--input-format", format_, "Overrides the file's extension")->type_name(kInputFormats);
    command.add_option("--column", arguments.column, "The column of a table that holds the prompts")->type_name("NAME");
    command.add_flag("--chat", arguments.affixes.as_message,
                     "Make each prompt a user's message, for the chat template");
  }

  /// For embed, which also takes one text, and for rerank.
  void add_texts_to(CLI::App& command, bool takes_one, Arguments& arguments) {
    if (takes_one) {
      command.add_option("TEXT", text_, "The text, or - for standard input; put -- before one that starts with a dash");
      command.add_option("--prompt-file", prompt_path_, "A file that is one text; - is standard input")
          ->type_name("FILE");
    }
    command.add_option("--input", path_, "Many texts: lines, .jsonl, .json, .csv or .tsv; - is standard input")
        ->type_name("FILE")
        ->required(!takes_one);
    command.add_option("--input-format", format_, "Overrides the file's extension")->type_name(kInputFormats);
    command
        .add_option("--column", arguments.column,
                    "The column of a table, or the key of JSON objects, that holds the texts")
        ->type_name("NAME");
    command
        .add_option("--output", arguments.output,
                    takes_one ? "Write JSON lines here, or one array if it ends in .npy"
                              : "Write results here, not to standard output")
        ->type_name("FILE");
  }

  void add_document_to(CLI::App& command, Arguments& arguments) {
    add_text(command, "TEXT", arguments);
    command.add_option("--input", path_, "A document in plain text; - is standard input")->type_name("FILE");
  }

  void read(const CLI::App& command, const char* positional, Arguments& arguments) const {
    const bool has_source = expect_one(command, positional, !arguments.request.messages.empty());
    if (command.count("--input") > 0) {
      arguments.input = path_;
      arguments.input_format = input_format_of(format_, path_);
      arguments.input_was_text =
          format_ == "auto" && !is_text(arguments.input_format) && !CLI::detail::to_lower(path_).ends_with(".jsonl");
    }
    if (arguments.column && (arguments.pools() ? is_text(arguments.input_format) : !is_table(arguments.input_format))) {
      refuse_param("column", "--column needs a table: an --input of .csv or .tsv, or such an --input-format");
    }
    if (arguments.input || !has_source) return;
    if (const CLI::Option* ids = command.get_option_no_throw("--prompt-ids"); ids != nullptr && !ids->empty()) {
      arguments.request.prompt = prompt_of_ids(ids->results().back());
    } else if (command.count("--prompt-file") > 0 || text_ == "-") {
      arguments.request.prompt = read_text(text_ == "-" ? text_ : prompt_path_, arguments.output);
    } else {
      arguments.request.prompt = text_;
    }
    arguments.affixes.add_to(arguments.request);
  }

  std::string read_document(const CLI::App& command, const std::string& output) const {
    expect_one(command, "TEXT");
    if (command.count("--input") == 0 && text_ != "-") {
      if (text::valid_prefix_size(text_) < text_.size()) refuse_param("prompt", "TEXT is not valid UTF-8");
      return with_plain_newlines(text_);
    }
    if (!is_text(input_format_of("auto", path_))) {
      refuse_param("input", "translate takes a document, but {} is a file of prompts: give it to generate", path_);
    }
    return read_text(text_ == "-" ? text_ : path_, output);
  }

 private:
  void add_text(CLI::App& command, const char* positional, Arguments& arguments) {
    command.add_option(positional, text_,
                       "The text, or - for standard input; put -- before one that starts with a dash");
    command.add_option("--output", arguments.output, "Write results here, not to standard output")->type_name("FILE");
    command.add_option("--prompt-prefix", arguments.affixes.prefix, "Text to put before each prompt")
        ->type_name("TEXT");
    command.add_option("--prompt-suffix", arguments.affixes.suffix, "Text to put after each prompt")->type_name("TEXT");
  }

  /// Returns whether there is one.
  static bool expect_one(const CLI::App& command, const char* positional, bool may_lack = false) {
    std::vector<const char*> given;
    for (const char* name : {positional, "--prompt-ids", "--prompt-file", "--input"}) {
      const CLI::Option* option = command.get_option_no_throw(name);
      if (option != nullptr && !option->empty()) given.push_back(name);
    }
    if (given.empty() && !may_lack) refuse("{} needs {} or --input FILE", command.get_name(), positional);
    if (given.size() > 1) refuse("give only one of {}", fmt::join(given, " and "));
    return !given.empty();
  }

  static Prompt prompt_of_ids(const std::string& list) {
    try {
      return parse_request(fmt::format(R"({{"prompt":{}}})", list.starts_with('[') ? list : '[' + list + ']')).prompt;
    } catch (const InputError&) {
      refuse_param("prompt", "--prompt-ids must be token ids such as 15,496,11, not \"{}\"", list);
    }
  }

  std::string text_, prompt_path_, path_, format_ = "auto";
};

/// Without a message, a terminal gets a conversation.
void read_chat_flags(const CLI::App& command, Arguments& arguments) {
  read_request_flags(command, arguments.request);
  std::vector<Message>& messages = arguments.request.messages;
  const auto text_of = [&](const char* name) { return command.get_option(name)->results().back(); };
  const bool awaits_reply = !messages.empty() && (messages.back().role == "user" || messages.back().role == "tool" ||
                                                  arguments.request.continue_final_message);
  if (command.count("--system") > 0)
    messages.insert(messages.begin(), {.role = "system", .content = text_of("--system")});
  const bool has_message = command.count("MESSAGE") > 0;
  if (!has_message && awaits_reply) return;
  if (!has_message && isatty(STDIN_FILENO) == 1) {
    arguments.command = Command::kChat;
    return;
  }
  std::string text = has_message ? text_of("MESSAGE") : "-";
  if (text == "-") {
    text = read_text(text, arguments.output);
    text.erase(text.find_last_not_of('\n') + 1);
  }
  if (text.empty()) refuse_param("messages", "the message is empty");
  messages.push_back({.role = "user", .content = std::move(text)});
}

void add_resume_flags(CLI::App& command) {
  command.add_flag("--resume")
      ->description("Go on from an interrupted --output, after checking that it belongs to this job");
  command.add_flag("--resume-unchecked")->description("As --resume, but keep results that this job would not give");
}

void read_resume_flags(const CLI::App& command, Arguments& arguments) {
  if (command.count("--resume") > 0) arguments.resume = Resume::kChecked;
  if (command.count("--resume-unchecked") > 0) arguments.resume = Resume::kUnchecked;
  if (arguments.resume == Resume::kNo) return;
  if (!arguments.input || arguments.output == "-") refuse_param("resume", "--resume needs --input and --output FILE");
  std::error_code ignored;
  if (std::filesystem::is_other(arguments.output, ignored)) {
    refuse_param("resume", "--resume has to read the output back, but {} is not a regular file", arguments.output);
  }
}

std::string version_text() {
  const std::string targets = gpu_targets();
  return fmt::format("unspool {}\ncommit: {}\nGPU targets: {}", version(), commit(),
                     targets.empty() ? "none: built without CUDA" : targets);
}

/// What the help lists.
Usage usage_of(const CLI::App& app) {
  Usage usage{.name = app.get_name(), .description = app.get_description()};
  for (const CLI::Option* option : app.get_options()) {
    if (option->get_group().empty()) continue;
    const std::string type = option->get_items_expected_max() == 0 ? "" : option->get_type_name();
    usage.parameters.push_back(make_parameter(option->get_name(), option->get_description(), type));
  }
  for (const CLI::App* command : app.get_subcommands({})) usage.commands.push_back(usage_of(*command));
  return usage;
}

}  // namespace

std::optional<Arguments> parse_arguments(int argc, const char* const* argv) {
  Arguments arguments;
  PromptSource source;
  CLI::App app("Turns a Hugging Face checkpoint into text.", "unspool");
  app.set_version_flag("--version", version_text());
  app.option_defaults()->take_last();
  app.require_subcommand(0, 1);

  CLI::App& generate = add_command(app, "generate", "Continue a prompt, or each line of a file", arguments);
  source.add_to(generate, "PROMPT", arguments);
  generate.add_option("--prompt-ids", "A prompt of token ids, such as 15,496,11")->expected(1)->type_name("IDS");
  generate.add_option("--output-column", arguments.output_column, "The column that a table gains for its results")
      ->type_name("NAME")
      ->capture_default_str();
  add_resume_flags(generate);

  CLI::App& chat = add_command(app, "chat", "Talk with a model, or get its reply to one message", arguments);
  chat.add_option("MESSAGE", "Reply to this and end; - is standard input, as is a pipe without MESSAGE")
      ->expected(1)
      ->type_name("TEXT");
  chat.add_option("--system", "Instructions that come before the conversation")->expected(1)->type_name("TEXT");
  chat.add_flag("--json", arguments.json, "Print JSON, one line for each reply");
  add_chat_flags(chat);
  add_engine_flags(chat, arguments.engine);

  CLI::App& translate = add_command(app, "translate", "Translate a document, sentence by sentence", arguments);
  source.add_document_to(translate, arguments);
  translate.add_option("--source-language", arguments.source_language, "Such as de: its abbreviations end no sentence")
      ->type_name("CODE");
  add_translate_flags(translate);
  add_engine_flags(translate, arguments.engine);

  CLI::App& embed = add_command(app, "embed", "Make a vector of a text, or of each line of a file", arguments);
  CLI::App& rerank = add_command(app, "rerank", "Score each line of a file against a query", arguments);
  for (CLI::App* command : {&embed, &rerank}) command->get_option("MODEL")->description("A folder, or a hub name");
  for (CLI::App* command : {&embed, &rerank}) {
    source.add_texts_to(*command, command == &embed, arguments);
    (command == &embed ? add_embed_arguments : add_rerank_arguments)(*command, arguments);
    add_resume_flags(*command);
    for (const EngineOption& option : engine_options()) {
      if (concerns_texts(option.name)) add_engine_flags(*command, arguments.engine, option.name);
    }
    command->get_option("--step-tokens")->description("The most tokens in a step; a longer text goes whole, by itself");
  }

  CLI::App& tokenize = add_command(app, "tokenize", "Print the token ids that generate would feed", arguments);
  source.add_to(tokenize, "TEXT", arguments);
  add_tokenize_flags(tokenize);
  add_engine_flags(tokenize, arguments.engine, "fim_template");
  add_engine_flags(tokenize, arguments.engine, "chat_template");

  CLI::App& serve = *app.add_subcommand("serve", "Answer editors and OpenAI's API, with one model or several");
  serve.add_option("MODEL", arguments.models, "Folders, GGUF files, or hub names such as Qwen/Qwen2.5-Coder-1.5B")
      ->take_all()
      ->required();
  serve
      .add_option("--model-name", arguments.model_names,
                  "The name that clients see, once for each model (default: MODEL's)")
      ->type_name("NAME")
      ->allow_extra_args(false)
      ->take_all();
  serve.add_option("--task", arguments.engine.task, "What a single model is for (default: what its files say)")
      ->type_name("auto|generate|embed|rerank");
  add_server_flags(serve, arguments.server);
  serve.add_flag("--random-weights", arguments.engine.allow_random_weights,
                 "For timing: MODEL may be a bare config, NAME.json, with NAME.tokenizer.json beside it for text");

  CLI::App& bench = add_command(app, "bench", "Time a model, or a bare config file with random weights", arguments);
  bench.footer("It never reuses a prompt, and speculates only with --draft.");
  const auto add_bench_count = [&](const char* flag, int& value, const char* description, int limit) {
    bench.add_option(flag, value, description)
        ->type_name("N")
        ->check(CLI::Range(1, limit).description(""))
        ->capture_default_str();
  };
  add_bench_count("--prompt-tokens", arguments.bench.prompt_tokens, "Tokens in each prompt", 1 << 20);
  add_bench_count("--batch", arguments.bench.batch, "Requests at once", 4096);
  add_bench_count("--repeats", arguments.bench.repeats, "Timed runs after the warm-up", 10000);

  CLI::App& pull = *app.add_subcommand("pull", "Download a model, so that it runs offline");
  CLI::App& list = *app.add_subcommand("list", "Name the models in the cache, with their sizes");
  list.add_flag("--json", arguments.json, "Print JSON, one line for each model");
  CLI::App& remove = *app.add_subcommand("remove", "Delete a model from the cache");
  for (CLI::App* command : {&pull, &remove}) {
    command
        ->add_option("MODEL", arguments.model, "A hub name such as Qwen/Qwen2.5-Coder-1.5B, or owner/repository:Q4_K_M")
        ->required();
  }

  CLI::App& doctor = *app.add_subcommand("doctor", "Check this machine's GPUs, or whether a CUDA program suits them");
  doctor.add_option("FILE", arguments.doctor.files, "Programs, libraries, objects or archives, which are never run")
      ->take_all();
  doctor
      .add_option("--gpu", arguments.doctor.gpu, "Judge the files for this card, such as sm_61, and not this machine")
      ->type_name("CARD");
  doctor.add_flag("--json", arguments.doctor.json, "Print the report as JSON");

  std::string shell;
  CLI::App& completion = *app.add_subcommand("completion", "Print a shell's script for completing with the Tab key");
  completion.add_option("SHELL", shell, "The shell that will read it")->type_name("bash|zsh|fish")->required();

  for (CLI::App* command : {&generate, &serve, &bench}) {
    if (command != &serve) command->add_flag("--json", arguments.json, "Print JSON, one line for each result");
    add_request_flags(*command, command == &generate);
    add_engine_flags(*command, arguments.engine);
  }

  try {
    app.parse(words_to_parse(argc, argv));
  } catch (const CLI::ParseError& error) {
    if (error.get_exit_code() != 0) refuse("{} (see --help)", error.what());
    std::ostringstream text;
    app.exit(error, text);
    Output("-").write(text.str());
    return std::nullopt;
  }

  if (generate.parsed()) {
    read_request_flags(generate, arguments.request);
    source.read(generate, "PROMPT", arguments);
    read_resume_flags(generate, arguments);
  } else if (chat.parsed()) {
    read_chat_flags(chat, arguments);
  } else if (translate.parsed()) {
    arguments.command = Command::kTranslate;
    arguments.document = source.read_document(translate, arguments.output);
    read_request_flags(translate, arguments.request);
  } else if (embed.parsed() || rerank.parsed()) {
    arguments.command = embed.parsed() ? Command::kEmbed : Command::kRerank;
    source.read(embed.parsed() ? embed : rerank, "TEXT", arguments);
    read_resume_flags(embed.parsed() ? embed : rerank, arguments);
  } else if (tokenize.parsed()) {
    arguments.command = Command::kTokenize;
    read_request_flags(tokenize, arguments.request);
    source.read(tokenize, "TEXT", arguments);
  } else if (serve.parsed()) {
    arguments.command = Command::kServe;
    read_request_flags(serve, arguments.request);
    arguments.server.access.api_keys = read_api_keys(serve);
  } else if (bench.parsed()) {
    arguments.command = Command::kBench;
    read_request_flags(bench, arguments.request);
  } else if (pull.parsed()) {
    arguments.command = Command::kPull;
  } else if (list.parsed()) {
    arguments.command = Command::kList;
  } else if (remove.parsed()) {
    arguments.command = Command::kRemove;
  } else if (doctor.parsed()) {
    arguments.command = Command::kDoctor;
  } else if (completion.parsed()) {
    Output("-").write(completion_script(shell, usage_of(app)));
    return std::nullopt;
  } else {
    refuse(
        "give a command: chat, generate, translate, embed, rerank, tokenize, serve, bench, pull, list, remove, doctor "
        "or "
        "completion (see --help)");
  }
  return arguments;
}

}  // namespace unspool::cli
