#include "cli/batch/batch_job.h"
#include "cli/commands/commands.h"

namespace unspool::cli {

ExitStatus generate_file(const Arguments& arguments) {
  BatchJob job(arguments);
  EngineOptions options = arguments.engine;
  options.workload = job.workload();
  options.expect_beams = job.starts_with_beams();
  Engine engine(arguments.model, options);
  return job.run(engine);
}

}  // namespace unspool::cli
