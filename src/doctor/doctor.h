#pragma once

// `unspool doctor`, which says why CUDA code will or will not run on a machine.
//
// examine() first gathers facts into a Report (report.h): machine/ finds the driver, the toolkits and the libraries
// that the loader would pick, and binary/ reads which GPU code a file holds. verdict.cpp then judges the facts by
// NVIDIA's rules (versions.h), and text.cpp or json.cpp prints both.

#include <optional>
#include <string>
#include <vector>

namespace unspool::doctor {

struct Options {
  /// With none, this build and this machine are examined.
  std::vector<std::string> files;
  /// A capability such as "sm_61", which takes the place of this machine's cards and driver.
  std::optional<std::string> gpu;
  bool json = false;
};

struct Outcome {
  std::string report;
  /// 1 where something is broken, 2 where a file could not be read, and otherwise 0.
  int status = 0;
  /// One message for each file that could not be read.
  std::vector<std::string> unreadable;
};

/// Throws InputError for a wrong option.
Outcome examine(const Options& options);

}  // namespace unspool::doctor
