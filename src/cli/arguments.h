#pragma once

#include <optional>
#include <string>

#include "doctor/doctor.h"
#include "server/options.h"
#include "unspool/engine.h"

namespace unspool::cli {

enum ExitStatus { kDone = 0, kFailure = 1, kBadInput = 2 };

enum class Command { kGenerate, kTokenize, kBench, kDoctor, kServe, kPull, kList, kRemove };

enum class Resume { kNo, kChecked, kUnchecked };

struct Arguments {
  Command command = Command::kGenerate;
  std::string model;
  EngineOptions engine;
  /// The request flags, and the prompt where the command line has one.
  Request request;
  std::optional<std::string> input;
  bool input_is_jsonl = false;
  std::string output = "-";
  bool json = false;
  /// Goes before each prompt of `input`. That of `request` has it already.
  std::string prompt_prefix;
  Resume resume = Resume::kNo;

  struct Bench {
    int prompt_tokens = 32;
    int batch = 1;
    int repeats = 5;
  } bench;

  doctor::Options doctor;
  server::ServerOptions server;
};

/// Gives nothing after it has printed the help or the version. Throws InputError for bad usage.
std::optional<Arguments> parse_arguments(int argc, const char* const* argv);

}  // namespace unspool::cli
