#include "doctor/machine/cuda_libraries.h"

#include <algorithm>
#include <array>
#include <set>
#include <utility>

#include "base/mapped_file.h"
#include "doctor/binary/device_code.h"
#include "doctor/machine/environment.h"

namespace unspool::doctor {
namespace {

namespace fs = std::filesystem;
using Severity = Problem::Severity;

/// The libraries that start with one of these are released together, and call each other's private functions. The
/// first match counts.
constexpr auto kProducts = std::to_array<std::string_view>(
    {"libcudart",     "libcudnn",     "libcublasmp",   "libcublas",   "libcufftMp", "libcufft",
     "libcusparseLt", "libcusparse",  "libcusolverMp", "libcusolver", "libcurand",  "libcufile",
     "libcupti",      "libcutensor",  "libcudss",      "libnccl",     "libnpp",     "libnvblas",
     "libnvinfer",    "libnvJitLink", "libnvjpeg2k",   "libnvjpeg",   "libnvrtc",   "libnvshmem"});

std::string_view product_of(std::string_view stem) {
  if (stem == "libcuda") return "libcuda";
  const auto* found = std::ranges::find_if(kProducts, [&](std::string_view name) { return stem.starts_with(name); });
  return found != kProducts.end() ? *found : std::string_view();
}

/// "12.4.5" from "libcublas.so.12.4.5" or "libcublas.so.12.4.5.sym".
std::string version_in(std::string_view file_name) {
  const std::size_t start = file_name.find(".so.");
  if (start == std::string_view::npos) return {};
  file_name.remove_prefix(start + 4);
  file_name = file_name.substr(0, file_name.find_first_not_of("0123456789."));
  return std::string(file_name.substr(0, file_name.find_last_not_of('.') + 1));
}

void read_details(CudaLibrary& library, const std::vector<int>& cards) {
  const MappedFile mapped(library.loaded.path);
  const Bytes file(mapped.text());
  // A wheel's library has no link to a fuller name, but may name the file that has its symbols.
  const std::string_view debug_file = ElfFile(file).section(".gnu_debuglink").value_or(Bytes()).text();
  for (const std::string& version :
       {version_in(real_path(mapped.path()).filename().string()), version_in(debug_file)}) {
    if (version.size() > library.version.size()) library.version = version;
  }
  if (library.stem == "libcuda") return;

  std::vector<Fatbin> fatbins = read_device_code(file, Search::kSections).fatbins;
  for (const Fatbin& fatbin : fatbins) {
    for (const Code& code : fatbin.codes) {
      if (code.kind == Code::Kind::kPtx) library.toolkit = std::max(library.toolkit, cuda_for_ptx(code.ptx));
    }
  }
  const auto lacks = [&](int card) { return fit_of(fatbins, card).has_none(); };
  if (std::ranges::any_of(cards, lacks)) fatbins = read_device_code(file).fatbins;
  std::ranges::copy_if(cards, std::back_inserter(library.cards_without_code), lacks);
}

std::string major_of(const CudaLibrary& library) { return library.version.substr(0, library.version.find('.')); }

fs::path folder_of(const CudaLibrary& library) { return real_path(library.loaded.path).parent_path(); }

/// Whether `library` came with another file than `partner` under that name.
bool has_other_sibling(const CudaLibrary& library, const CudaLibrary& partner) {
  std::error_code missing, unreadable;
  const auto size = fs::file_size(folder_of(library) / partner.loaded.path.filename(), missing);
  return !missing && size != fs::file_size(partner.loaded.path, unreadable);
}

enum class Match { kSame, kUnknown, kDifferent };

Match compare(const CudaLibrary& one, const CudaLibrary& other) {
  const std::vector<std::string> first = split(one.version, "."), second = split(other.version, ".");
  const std::size_t common = std::min(first.size(), second.size());
  if (!std::equal(first.begin(), first.begin() + common, second.begin())) return Match::kDifferent;
  if (common >= 3 || folder_of(one) == folder_of(other)) return Match::kSame;
  if (has_other_sibling(one, other) || has_other_sibling(other, one)) return Match::kDifferent;
  return one.toolkit.known() && other.toolkit.known() && one.toolkit != other.toolkit ? Match::kDifferent
                                                                                      : Match::kUnknown;
}

std::string describe(const CudaLibrary& library) {
  return fmt::format("{} {} ({}{}, by {})", library.stem, library.version,
                     library.toolkit.known() ? "PTX of CUDA " + library.toolkit.text() + ", " : "",
                     folder_of(library).string(), library.loaded.found_by);
}

/// These carry CUDA's own major release in their names.
bool is_numbered_as_cuda(const CudaLibrary& library) {
  return !library.version.empty() && (library.stem == "libcudart" || library.stem == "libcublas" ||
                                      library.stem == "libnvrtc" || library.stem == "libnvJitLink");
}

}  // namespace

std::vector<CudaLibrary> find_cuda_libraries(const fs::path& file, const std::vector<int>& cards) {
  std::vector<LoadedLibrary> all = resolve_libraries(file);
  // The file may itself be one of a pair.
  all.insert(all.begin(), {.name = file.filename().string(), .path = fs::absolute(file), .found_by = "its path"});
  std::vector<CudaLibrary> libraries;
  for (const LoadedLibrary& loaded : all) {
    const std::string name = fs::path(loaded.name).filename().string();
    CudaLibrary library{.loaded = loaded, .stem = name.substr(0, name.find('.')), .version = version_in(name)};
    if (product_of(library.stem).empty()) continue;
    try {
      if (!loaded.path.empty() && loaded.damage.empty()) {
        read_details(library, &loaded == all.data() ? std::vector<int>() : cards);
      }
    } catch (const InputError& error) {
      library.loaded.damage = error.what();
    }
    libraries.push_back(std::move(library));
  }
  return libraries;
}

std::vector<Problem> find_mixes(const std::vector<CudaLibrary>& libraries) {
  std::vector<CudaLibrary> found;
  std::ranges::copy_if(libraries, std::back_inserter(found), [](const auto& one) { return !one.loaded.path.empty(); });
  // Two major releases may be loaded side by side, each with a partner of its own.
  const auto has_partner = [&](const CudaLibrary& library, const std::string& stem) {
    return std::ranges::any_of(
        found, [&](const CudaLibrary& other) { return other.stem == stem && compare(library, other) == Match::kSame; });
  };

  std::vector<Problem> problems;
  std::set<std::string_view> reported;
  bool reported_majors = false;
  for (auto one = found.begin(); one != found.end(); ++one) {
    for (auto other = one + 1; other != found.end(); ++other) {
      const std::string pair = fmt::format("{} is loaded with {}", describe(*one), describe(*other));
      const std::string_view product = product_of(one->stem);
      if (product == product_of(other->stem) && one->stem != other->stem) {
        if (has_partner(*one, other->stem) || !reported.insert(product).second) continue;
        const bool is_certain = compare(*one, *other) == Match::kDifferent;
        problems.push_back(
            {is_certain ? Severity::kError : Severity::kWarning, "mixed_releases",
             pair + (is_certain ? ": a mix of releases, in which calls fail with errors such as ARCH_MISMATCH"
                                : ": they must be of one release, and their files do not tell whether they are"),
             fmt::format("Take both from one folder: put {} first in LD_LIBRARY_PATH, or take {} out of the search.",
                         folder_of(*one).string(), real_path(other->loaded.path).string())});
      } else if (is_numbered_as_cuda(*one) && is_numbered_as_cuda(*other) && major_of(*one) != major_of(*other) &&
                 !std::exchange(reported_majors, true)) {
        problems.push_back({Severity::kWarning, "mixed_releases", pair + ": a mix of two major releases of CUDA",
                            "Build the program and its libraries against one major release."});
      }
    }
  }
  return problems;
}

}  // namespace unspool::doctor
