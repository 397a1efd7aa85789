#include <filesystem>

#include "base/fail.h"
#include "cli/batch/batch_job.h"
#include "cli/commands/commands.h"

namespace unspool::cli {
namespace {

/// Whether the error may only mean that the job was begun when its input still ran as text.
bool may_be_older_job(const Arguments& arguments, const InputError& error) {
  std::error_code missing;
  if (arguments.resume == Resume::kNo || !arguments.input_was_text) return false;
  if (std::filesystem::is_empty(arguments.output, missing) || missing) return false;
  return error.param() == "resume" || error.param() == "input" || error.param().ends_with("column");
}

}  // namespace

ExitStatus generate_file(const Arguments& arguments) try {
  BatchJob job(arguments);
  EngineOptions options = arguments.engine;
  options.workload = job.workload();
  options.expect_beams = job.starts_with_beams();
  Engine engine(arguments.model, options);
  return job.run(engine);
} catch (const InputError& error) {
  if (!may_be_older_job(arguments, error)) throw;
  refuse_param(error.param(),
               "{}. If release 0.1.0 began this job, it ran each line as it stands: add --input-format text",
               error.what());
}

}  // namespace unspool::cli
