// hub_resolve MODEL [model|tokenizer] [CANCEL_AT_BYTES]
// Prints each progress report and then the folder. Errors and the exit status follow the command line's rules.
#include <cstdio>
#include <string>
#include <vector>

#include "base/fail.h"
#include "checkpoint/hub/hub.h"

int main(int argc, char** argv) try {
  namespace hub = unspool::hub;
  const std::vector<std::string> arguments(argv + 1, argv + argc);
  const bool tokenizer_only = arguments.size() > 1 && arguments[1] == "tokenizer";
  const std::uint64_t cancel_at = arguments.size() > 2 ? std::stoull(arguments[2]) : UINT64_MAX;
  const auto report = [&](const hub::Progress& progress) {
    fmt::print("{} {} {}\n", progress.file, progress.done_bytes, progress.total_bytes);
    std::fflush(stdout);
    return progress.done_bytes < cancel_at;
  };
  const hub::Options options{tokenizer_only ? hub::Files::kTokenizer : hub::Files::kModel, report};
  fmt::print("{}\n", hub::resolve(arguments.at(0), options).string());
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  if (dynamic_cast<const unspool::InputError*>(&error) != nullptr) return 2;
  return dynamic_cast<const unspool::Error*>(&error) != nullptr ? 1 : 3;
}
