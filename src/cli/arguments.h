#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cli/batch/affixes.h"
#include "cli/formats/input_format.h"
#include "doctor/doctor.h"
#include "server/options.h"
#include "unspool/engine.h"

namespace unspool::cli {

enum ExitStatus { kDone = 0, kFailure = 1, kBadInput = 2 };

/// `chat` with a single message is kGenerate.
enum class Command {
  kGenerate,
  kChat,
  kTranslate,
  kTokenize,
  kBench,
  kDoctor,
  kServe,
  kPull,
  kList,
  kRemove,
  kEmbed,
  kRerank
};

enum class Resume { kNo, kChecked, kUnchecked };

struct Arguments {
  Command command = Command::kGenerate;
  std::string model;
  EngineOptions engine;
  /// The request flags, and the prompt where the command line has one.
  Request request;
  std::optional<std::string> input;
  InputFormat input_format = InputFormat::kUnstated;
  /// Whether that comes from an extension whose files release 0.1.0 ran line by line, as text.
  bool input_was_text = false;
  /// The columns of a table's prompts and results. For embed and rerank, the first may also be a key of JSON objects.
  std::optional<std::string> column;
  std::string output_column = "output";
  std::string output = "-";
  bool json = false;
  /// Go around each prompt of `input`, or sentence of `document`. The prompt of `request` has them already.
  Affixes affixes;
  Resume resume = Resume::kNo;
  /// What to translate.
  std::string document;
  std::string source_language;
  /// For embed and rerank: all but the texts, which are the prompt of `request` or those of `input`.
  TextRequest texts;
  /// For serve: all the models, and the names that were given for them.
  std::vector<std::string> models;
  std::vector<std::string> model_names;

  struct Bench {
    int prompt_tokens = 32;
    int batch = 1;
    int repeats = 5;
  } bench;

  bool pools() const { return command == Command::kEmbed || command == Command::kRerank; }

  doctor::Options doctor;
  server::ServerOptions server;
};

/// Gives nothing after it has printed the help or the version. Throws InputError for bad usage.
std::optional<Arguments> parse_arguments(int argc, const char* const* argv);

}  // namespace unspool::cli
