#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "base/bytes.h"

namespace unspool::doctor {

/// The paths of each library name, best first.
using LoaderCache = std::multimap<std::string, std::string>;

/// Reads the content of ld.so.cache. Throws InputError.
LoaderCache parse_loader_cache(Bytes cache);

struct LoadedLibrary {
  /// As it was asked for, such as "libcublas.so.12".
  std::string name;
  /// The file name of the first to ask.
  std::string needed_by;
  /// Empty where it is not found.
  std::filesystem::path path;
  /// "LD_PRELOAD", "its path", "RPATH", "LD_LIBRARY_PATH", "RUNPATH", "ld.so.cache" or "a default folder".
  std::string found_by;
  /// Why the file at `path` would not load, if it would not.
  std::string damage;
};

/// What glibc's loader would load for an ELF file in this environment, in its order. Nothing is executed.
std::vector<LoadedLibrary> resolve_libraries(const std::filesystem::path& file);

}  // namespace unspool::doctor
