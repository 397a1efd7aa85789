#pragma once

#include <filesystem>
#include <vector>

#include "doctor/versions.h"

namespace unspool::doctor {

struct Toolkit {
  std::filesystem::path nvcc;
  Version version;
  /// Whether it is the first nvcc on PATH.
  bool is_default = false;
};

/// Looks on PATH, under the usual variables and in the usual folders. Versions are read from files: nothing is run.
std::vector<Toolkit> find_toolkits();

}  // namespace unspool::doctor
