#pragma once

#include "cli/arguments.h"

namespace unspool::cli {

ExitStatus generate_one(const Arguments& arguments);
ExitStatus generate_file(const Arguments& arguments);
ExitStatus chat(const Arguments& arguments);
ExitStatus translate(const Arguments& arguments);
ExitStatus embed_or_rerank(Arguments arguments);
ExitStatus tokenize(const Arguments& arguments);
ExitStatus serve(const Arguments& arguments);
ExitStatus bench(const Arguments& arguments);
ExitStatus run_doctor(const Arguments& arguments);
ExitStatus run_pull(const Arguments& arguments);
ExitStatus run_list(const Arguments& arguments);
ExitStatus run_remove(const Arguments& arguments);

}  // namespace unspool::cli
