#include "doctor/doctor.h"

#include "cli/commands/commands.h"
#include "cli/io/output.h"
#include "cli/terminal/console.h"

namespace unspool::cli {

ExitStatus run_doctor(const Arguments& arguments) {
  const doctor::Outcome outcome = doctor::examine(arguments.doctor);
  Output("-").write(outcome.report);
  for (const std::string& message : outcome.unreadable) log_error(message);
  return static_cast<ExitStatus>(outcome.status);
}

}  // namespace unspool::cli
