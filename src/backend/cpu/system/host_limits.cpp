#include "backend/cpu/system/host_limits.h"

#include <fmt/core.h>
#include <sched.h>
#include <sys/resource.h>

#include <algorithm>
#include <cstdint>
#include <fstream>
#include <set>
#include <sstream>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "base/arithmetic.h"

namespace unspool::cpu {
namespace {

namespace fs = std::filesystem;
using Number = std::optional<std::int64_t>;

/// Besides those that compute: the engine's, the server's, and some to spare.
constexpr int kOtherThreads = 16;

std::vector<std::string> split(const std::string& text, char separator) {
  std::vector<std::string> parts;
  std::istringstream stream(text);
  for (std::string part; std::getline(stream, part, separator);) parts.push_back(part);
  return parts;
}

std::vector<std::string> lines_of(const fs::path& file) {
  std::ostringstream text;
  text << std::ifstream(file).rdbuf();
  return split(text.str(), '\n');
}

/// Unset for "max" and -1, which both mean no limit.
Number number_in(const fs::path& file, int index = 0) {
  std::ifstream stream(file);
  std::int64_t number = 0;
  for (int i = 0; i <= index; ++i) stream >> number;
  return stream && number >= 0 ? Number(number) : std::nullopt;
}

Number field_in(const fs::path& file, const std::string& key) {
  for (const std::string& line : lines_of(file)) {
    std::istringstream stream(line);
    std::string name;
    std::int64_t number = 0;
    if (stream >> name >> number && name == key) return number;
  }
  return std::nullopt;
}

bool lists(const std::string& list, const std::string& name) { return std::ranges::count(split(list, ','), name) > 0; }

/// The folders of the process's groups and of their ancestors, whose limits apply too.
std::vector<fs::path> group_folders(const fs::path& root, const std::string& controller) {
  std::string groups[2];  // NOLINT(*-avoid-c-arrays): by version.
  for (const std::string& line : lines_of(root / "proc/self/cgroup")) {
    const auto fields = split(line, ':');
    if (fields.size() < 3 || !(fields[1].empty() || lists(fields[1], controller))) continue;
    groups[fields[1].empty() ? 1 : 0] = line.substr(fields[0].size() + fields[1].size() + 2);
  }
  std::vector<fs::path> folders;
  for (const std::string& line : lines_of(root / "proc/self/mountinfo")) {
    const auto fields = split(line, ' ');
    if (fields.size() < 10) continue;
    const std::string& type = fields[fields.size() - 3];
    if (type != "cgroup2" && !(type == "cgroup" && lists(fields.back(), controller))) continue;
    folders.push_back(root / fs::path(fields[4]).relative_path());
    // A container's mount shows only the part of the hierarchy below fields[3].
    for (const fs::path& part : fs::path(groups[type == "cgroup2" ? 1 : 0]).lexically_relative(fields[3])) {
      if (part == "." || part == "..") break;
      folders.push_back(folders.back() / part);
    }
  }
  return folders;
}

void lower(Number& least, std::int64_t value) { least = std::min(least.value_or(value), value); }

/// Threads of one core share its arithmetic units and its path to memory, so a second one adds little but waiting.
int allowed_physical_cores(const fs::path& root) {
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) != 0) return static_cast<int>(std::thread::hardware_concurrency());
  std::set<std::int64_t> cores;
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (!CPU_ISSET(cpu, &allowed)) continue;
    const auto siblings = fmt::format("sys/devices/system/cpu/cpu{}/topology/thread_siblings_list", cpu);
    cores.insert(number_in(root / siblings).value_or(cpu));
  }
  return static_cast<int>(cores.size());
}

/// What the process may still map, under the limits that count a page whether or not it is ever touched.
Number mappable_bytes(const fs::path& root) {
  Number least;
  for (const auto& [resource, key] : {std::pair{RLIMIT_AS, "VmSize:"}, std::pair{RLIMIT_DATA, "VmData:"}}) {
    rlimit limit{};
    const Number kib = field_in(root / "proc/self/status", key);
    if (kib && getrlimit(resource, &limit) == 0 && std::in_range<std::int64_t>(limit.rlim_cur)) {
      lower(least, static_cast<std::int64_t>(limit.rlim_cur) - *kib * 1024);
    }
  }
  constexpr int kStrictOvercommit = 2;
  const Number limit = field_in(root / "proc/meminfo", "CommitLimit:");
  if (limit && number_in(root / "proc/sys/vm/overcommit_memory") == kStrictOvercommit) {
    std::int64_t kib = *limit - field_in(root / "proc/meminfo", "Committed_AS:").value_or(0);
    for (const char* reserve : {"admin_reserve_kbytes", "user_reserve_kbytes"}) {
      kib -= number_in(root / "proc/sys/vm" / reserve).value_or(0);
    }
    lower(least, kib * 1024);
  }
  if (!least) return least;
  // Each thread that is yet to start or to allocate maps a stack of 8 MiB and a heap of 64 MiB.
  const std::int64_t for_threads = (usable_cores(root) + kOtherThreads) * (std::int64_t{72} << 20);
  const std::int64_t room = std::max<std::int64_t>(*least, 0);
  return room - std::min(room / 3, for_threads);
}

}  // namespace

std::optional<int> core_quota(const fs::path& root) {
  Number least;
  const auto apply = [&](Number quota, Number period) {
    if (quota && period && *period > 0) lower(least, ceil_div(*quota, *period));
  };
  for (const fs::path& folder : group_folders(root, "cpu")) {
    apply(number_in(folder / "cpu.max"), number_in(folder / "cpu.max", 1));
    apply(number_in(folder / "cpu.cfs_quota_us"), number_in(folder / "cpu.cfs_period_us"));
  }
  return least;
}

int usable_cores(const fs::path& root) {
  const int cores = allowed_physical_cores(root);
  return std::max(1, std::min(cores, core_quota(root).value_or(cores)));
}

std::optional<std::size_t> available_memory(const fs::path& root) {
  Number least = mappable_bytes(root);
  if (const Number kib = field_in(root / "proc/meminfo", "MemAvailable:")) lower(least, *kib * 1024);
  for (const fs::path& folder : group_folders(root, "memory")) {
    const auto apply = [&](const char* limit_file, const char* usage_file, const std::string& prefix) {
      const Number limit = number_in(folder / limit_file);
      if (!limit) return;
      // A group's usage counts cached files, which the kernel gives up on demand.
      std::int64_t used = number_in(folder / usage_file).value_or(0);
      for (const char* key : {"active_file", "inactive_file"}) {
        used -= field_in(folder / "memory.stat", prefix + key).value_or(0);
      }
      lower(least, *limit - std::clamp<std::int64_t>(used, 0, *limit));
    };
    apply("memory.max", "memory.current", "");
    apply("memory.high", "memory.current", "");
    apply("memory.limit_in_bytes", "memory.usage_in_bytes", "total_");
  }
  return least;
}

}  // namespace unspool::cpu
