#include "doctor/machine/toolkits.h"

#include <unistd.h>

#include <charconv>
#include <set>

#include "base/bytes.h"
#include "base/mapped_file.h"
#include "doctor/machine/environment.h"

namespace unspool::doctor {
namespace {

namespace fs = std::filesystem;

/// The few characters that follow `marker` and any spaces in a file, or nothing.
std::string text_after(const fs::path& path, std::string_view marker) {
  try {
    const MappedFile file(path);
    const std::string_view text = file.text();
    const std::size_t start = text.find_first_not_of(" \t", Bytes(text).find(marker) + marker.size());
    return start == std::string_view::npos ? "" : std::string(text.substr(start, 8));
  } catch (const Error&) {
    return {};
  }
}

int number_at(std::string_view text) {
  int number = 0;
  std::from_chars(text.data(), text.data() + text.size(), number);
  return number;
}

Version version_of(const fs::path& nvcc) {
  const std::vector<std::string> banner = split(text_after(nvcc, "Cuda compilation tools, release"), ".");
  if (banner.size() >= 2) return {number_at(banner[0]), number_at(banner[1])};
  // Distributions put a script in nvcc's place.
  const fs::path header = nvcc.parent_path().parent_path() / "include/cuda_runtime_api.h";
  return Version::of_cuda(number_at(text_after(header, "#define CUDART_VERSION")));
}

}  // namespace

std::vector<Toolkit> find_toolkits() {
  std::vector<Toolkit> toolkits;
  std::set<fs::path> seen;
  const auto consider = [&](const fs::path& nvcc, bool is_on_path) {
    const fs::path real = real_path(nvcc);
    if (::access(real.c_str(), X_OK) != 0 || !seen.insert(real).second) return;
    const Version version = version_of(real);
    if (version.known()) toolkits.push_back({nvcc, version, is_on_path && seen.size() == 1});
  };
  for (const std::string& folder : split(variable("PATH"), ":")) consider(fs::path(folder) / "nvcc", true);
  consider(variable("CUDACXX"), false);
  for (const char* name : {"CUDA_HOME", "CUDA_PATH", "CUDAToolkit_ROOT", "CONDA_PREFIX"}) {
    if (const std::string root = variable(name); !root.empty()) consider(fs::path(root) / "bin/nvcc", false);
  }
  for (const char* parent : {"/usr/local", "/opt"}) {
    for (const fs::path& root : entries_of(parent)) {
      if (root.filename().string().starts_with("cuda")) consider(root / "bin/nvcc", false);
    }
  }
  return toolkits;
}

}  // namespace unspool::doctor
