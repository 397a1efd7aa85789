#pragma once

#include <cstddef>
#include <filesystem>
#include <optional>

namespace unspool::cpu {

// Each of these reads /proc and the control groups, version 1 or 2, under `root`.

/// The tightest processor quota on this process, rounded up to whole cores.
std::optional<int> core_quota(const std::filesystem::path& root = "/");

/// The physical cores that the process's affinity allows, within its quota.
int usable_cores(const std::filesystem::path& root = "/");

/// The bytes that the process can take without swapping or passing a limit: of its control groups, of its address
/// space or data, or of a system that does not overcommit. Unset where nothing can be read.
std::optional<std::size_t> available_memory(const std::filesystem::path& root = "/");

}  // namespace unspool::cpu
