#pragma once

// The command line of `embed` and `rerank`, beyond the flags that they share with `generate`.

#include <CLI/CLI.hpp>

#include "cli/arguments.h"

namespace unspool::cli {

void add_embed_arguments(CLI::App& command, Arguments& arguments);
void add_rerank_arguments(CLI::App& command, Arguments& arguments);
/// Whether an engine option means anything to these commands.
bool concerns_texts(std::string_view option);

}  // namespace unspool::cli
