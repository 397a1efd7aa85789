#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "doctor/machine/loader.h"
#include "doctor/problem.h"
#include "doctor/versions.h"

namespace unspool::doctor {

struct CudaLibrary {
  LoadedLibrary loaded;
  /// Such as "libcublas".
  std::string stem;
  /// As much as the file tells, such as "12" or "12.4.5.8".
  std::string version;
  /// The release whose PTX it holds, if it holds any.
  Version toolkit;
  /// Those of the cards asked about for which it has no kernel at all.
  std::vector<int> cards_without_code;
};

/// NVIDIA's libraries among those that the loader would pick for an ELF file.
std::vector<CudaLibrary> find_cuda_libraries(const std::filesystem::path& file, const std::vector<int>& cards);

/// Libraries that must come from one release and do not, or may not.
std::vector<Problem> find_mixes(const std::vector<CudaLibrary>& libraries);

}  // namespace unspool::doctor
