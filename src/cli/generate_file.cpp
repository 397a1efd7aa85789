#include "cli/batch_job.h"
#include "cli/commands.h"

namespace unspool::cli {

ExitStatus generate_file(const Arguments& arguments) {
  BatchJob job(arguments);
  EngineOptions options = arguments.engine;
  options.workload = job.workload();
  Engine engine(arguments.model, options);
  return job.run(engine);
}

}  // namespace unspool::cli
