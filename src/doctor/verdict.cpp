#include <fmt/format.h>

#include <algorithm>
#include <charconv>

#include "doctor/machine/environment.h"
#include "doctor/report.h"

namespace unspool::doctor {
namespace {

using Severity = Problem::Severity;
using Problems = std::vector<Problem>;

constexpr int kOldestCard = 50;
constexpr Version kOldestToolkit{11, 2};

Version runtime_needs(const FileReport& file) {
  Version needs;
  for (const CudaLibrary& library : file.libraries) {
    if (library.stem != "libcudart") continue;
    int major = 0;
    std::from_chars(library.version.data(), library.version.data() + library.version.size(), major);
    needs = std::max(needs, {major, 0});
  }
  return needs;
}

std::optional<Problem> check_driver_age(const FileReport& file, const Card& card, Version driver, Severity severity) {
  const Version needs = driver_needed(file, card.capability);
  if (!driver.known() || driver >= needs) return std::nullopt;
  const Version release = std::max(fit_of(file.code.fatbins, card.capability).toolkit_needs, runtime_needs(file));
  if (driver < release) {
    return Problem{severity, "driver_too_old",
                   fmt::format("{} was built with CUDA {}, and the driver is for CUDA {} (error 35)", file.path,
                               release.major, driver.text()),
                   fmt::format("Install {}, or use a build made with CUDA {}.", driver_for(needs), driver.major)};
  }
  return Problem{
      severity, "ptx_too_new",
      fmt::format("on {}, {} has only PTX from CUDA {}, which a driver for CUDA {} cannot compile (error 222)",
                  describe(card), file.path, needs.text(), driver.text()),
      fmt::format("Install {}, or rebuild with machine code for sm_{}.", driver_for(needs), card.capability)};
}

std::string no_code(const FileReport& file, const Card& card) {
  return fmt::format("{} has no code for {}: it holds {}", file.path, describe(card), list_targets(file.code.fatbins));
}

/// Names a toolkit here that can target the card, and that the driver can run, or else the releases to get.
std::string rebuild_advice(const Installation& installation, int card, Version driver) {
  const auto command = [&](const std::string& nvcc, int target) {
    return fmt::format(
        "cmake -S . -B build/sm_{0} -DUNSPOOL_CUDA=ON -DCMAKE_CUDA_COMPILER={1} -DCMAKE_CUDA_ARCHITECTURES={2} && "
        "cmake "
        "--build build/sm_{0} -j",
        card, nvcc, target);
  };
  for (const Toolkit& toolkit : installation.toolkits) {
    const CapabilityRange range = targets_of(toolkit.version);
    if (toolkit.version >= kOldestToolkit && toolkit.version.major <= driver.major && card >= range.oldest) {
      return "Rebuild: " + command(toolkit.nvcc.string(), std::min(card, range.newest));
    }
  }
  return fmt::format(
      "No toolkit here suits both this card, which needs {}, and this driver, which runs up to CUDA {}.x. Install one, "
      "then: {}",
      toolkits_for(card), driver.major, command("PATH/TO/nvcc", card));
}

/// A warning, since generate then takes the CPU.
Problem explain_obstacle(const Installation& installation, const Card& card, Version driver, const std::string& why) {
  if (card.capability < kOldestCard) {
    return {Severity::kWarning, "card_too_old", fmt::format("{} is older than Maxwell (sm_50)", describe(card)),
            "Use the CPU, or a newer card."};
  }
  const std::string rebuild = rebuild_advice(installation, card.capability, driver);
  if (installation.targets.empty()) {
    return {Severity::kWarning, "no_code", "this build has no CUDA code, so it cannot use " + describe(card), rebuild};
  }
  const FileReport self{.path = "this build", .code = {.fatbins = installation.fatbins}};
  if (fit_of(installation.fatbins, card.capability).has_none()) {
    return {Severity::kWarning, "no_code", no_code(self, card), rebuild};
  }
  return check_driver_age(self, card, driver, Severity::kWarning)
      .value_or(Problem{Severity::kWarning, "gpu_unusable", fmt::format("{} cannot be used: {}", describe(card), why),
                        "See whether `nvidia-smi` shows the card as full, in an exclusive mode, or failed."});
}

/// Returns whether the device ran some tier and passed everything.
bool check_self_test(const SelfTest& test, const std::string& device, Problems& problems) {
  bool ran = false, passed = true;
  for (const TierTest& tier : test.tiers) {
    ran |= !tier.checks.empty();
    if (!tier.obstacle.empty()) {
      problems.push_back({Severity::kWarning, "self_test_not_run",
                          fmt::format("the {} tier could not start on {}: {}", tier.tier, device, tier.obstacle),
                          "Free some of the device's memory, and run this again."});
    }
    std::vector<std::string> failures;
    for (const SelfCheck& check : tier.checks) {
      if (!check.passed()) failures.push_back(check.name);
    }
    if (failures.empty()) continue;
    passed = false;
    problems.push_back({Severity::kError, "self_test_failed",
                        fmt::format("the {} tier fails on {}: {}", tier.tier, device, fmt::join(failures, "; ")),
                        "Choose another --tier or --device. Undo any overclocking, and if it still fails, report it "
                        "with the output of `unspool doctor --json`."});
  }
  return ran && passed;
}

std::string judge_installation(const Installation& installation, const Driver& driver, Problems& problems) {
  std::vector<std::string> devices;
  for (std::size_t i = 0; i < installation.gpus.size(); ++i) {
    const SelfTest& test = installation.gpus[i];
    const std::string device = fmt::format("cuda:{}", i);
    if (!test.obstacle.empty()) {
      problems.push_back(explain_obstacle(installation, driver.cards[i], driver.cuda, test.obstacle));
    }
    if (check_self_test(test, device, problems)) devices.push_back(device);
  }
  if (!installation.cpu.obstacle.empty()) {
    problems.push_back({Severity::kError, "cpu_unusable", "the CPU cannot be used: " + installation.cpu.obstacle,
                        "Unset UNSPOOL_CPU_TIER, and lift any limit on memory or threads."});
  }
  if (check_self_test(installation.cpu, "the CPU", problems)) {
    devices.emplace_back(devices.empty() ? "the CPU only" : "the CPU");
  }
  return devices.empty() ? "unspool cannot run here" : fmt::format("unspool runs on {}", fmt::join(devices, " and "));
}

void check_code(const FileReport& file, const Card& card, Problems& problems) {
  const int sm = card.capability;
  const Fit fit = fit_of(file.code.fatbins, sm);
  const std::string rebuild =
      fmt::format("-gencode arch=compute_{0},code=sm_{0} (in CMake, -DCMAKE_CUDA_ARCHITECTURES={0}), using {1}", sm,
                  toolkits_for(sm));
  if (fit.has_none()) {
    problems.push_back({Severity::kError, "no_code",
                        no_code(file, card) + R"(. Expect "no kernel image" (209) or "invalid device function" (98))",
                        fmt::format("Get a build for sm_{}, or rebuild with {}.", sm, rebuild)});
  } else if (fit.without_code > 0) {
    problems.push_back({Severity::kWarning, "partial_code",
                        fmt::format("{} has no code for {} in {} of its {} fatbins", file.path, describe(card),
                                    fit.without_code, fit.without_code + fit.with_code()),
                        fmt::format("None is needed if it picks its kernels by card, as NVIDIA's libraries do. If it "
                                    "fails with error 98 or 209, rebuild all its parts with {}.",
                                    rebuild)});
  }
  std::vector<std::string> names;
  for (const CudaLibrary& library : file.libraries) {
    if (std::ranges::count(library.cards_without_code, sm) > 0) names.push_back(library.loaded.name);
  }
  if (!names.empty()) {
    problems.push_back(
        {Severity::kWarning, "library_without_code",
         fmt::format("{} loads libraries that have no code for {}, so calls to them will fail: {}", file.path,
                     describe(card), fmt::join(names, ", ")),
         fmt::format("Use releases of those that it calls which support the card, as from {}.", toolkits_for(sm))});
  }
}

void check_libraries(const FileReport& file, bool on_this_machine, Problems& problems) {
  for (const CudaLibrary& library : file.libraries) {
    const LoadedLibrary& loaded = library.loaded;
    const bool is_driver = library.stem == "libcuda";
    if (is_driver && !on_this_machine) continue;
    const auto add = [&](const char* kind, const std::string& state, const char* fix) {
      problems.push_back({on_this_machine ? Severity::kError : Severity::kWarning, kind,
                          fmt::format("{} needs {}, {}", loaded.needed_by, loaded.name, state), fix});
    };
    if (loaded.path.empty()) {
      add("library_missing", "which the loader would not find",
          is_driver ? "Install NVIDIA's driver." : "Install it, or add its folder to LD_LIBRARY_PATH.");
    } else if (!loaded.damage.empty()) {
      add("library_damaged", fmt::format("and {} is {}", loaded.path.string(), loaded.damage), "Install it again.");
    } else if (!loaded.needed_by.empty() && real_path(loaded.path).parent_path().filename() == "stubs") {
      add("library_stub", fmt::format("and {} is a stub for linking", loaded.path.string()),
          "Take the stubs folder out of LD_LIBRARY_PATH and the file's RPATH.");
    }
  }
  for (Problem& mix : find_mixes(file.libraries)) {
    mix.what = fmt::format("in {}, {}", file.path, mix.what);
    problems.push_back(std::move(mix));
  }
}

std::string judge_files(const Report& report, Problems& problems) {
  bool uses_cuda = false;
  for (const FileReport& file : report.files) {
    if (!file.error.empty()) {
      problems.push_back({Severity::kBadInput, "unreadable", file.error,
                          "Give a whole ELF program, library or object, a static archive, a cubin or a fatbin."});
      continue;
    }
    uses_cuda |= !file.code.fatbins.empty() || !file.libraries.empty();
    for (const Card& card : report.cards) {
      check_code(file, card, problems);
      const Version driver = report.driver ? report.driver->cuda : Version{};
      if (const auto problem = check_driver_age(file, card, driver, Severity::kError)) problems.push_back(*problem);
    }
    check_libraries(file, report.driver.has_value(), problems);
  }
  if (uses_cuda && report.driver) {
    if (std::optional<Problem> problem = diagnose(*report.driver)) {
      // The files have no CPU to fall back on. But a machine without a card is not a broken one.
      if (problem->kind != "no_device" && problem->kind != "no_driver") problem->severity = Severity::kError;
      problems.push_back(*problem);
    }
  }
  const auto has = [&](Severity severity) { return std::ranges::count(problems, severity, &Problem::severity) > 0; };
  if (has(Severity::kBadInput)) return "not every file could be read";
  if (has(Severity::kError)) return "this will not work as it is";
  if (!uses_cuda) return "no CUDA code or library was found";
  if (report.cards.empty()) return "there is no GPU here to judge the code against; name one, as in --gpu sm_61";
  return problems.empty() ? "nothing stands in the way" : "nothing is certainly broken";
}

}  // namespace

Version driver_needed(const FileReport& file, int card) {
  const Fit fit = fit_of(file.code.fatbins, card);
  return std::max({fit.toolkit_needs, fit.ptx_needs, runtime_needs(file)});
}

std::string describe(const Card& card) {
  return card.name.empty() ? fmt::format("sm_{}", card.capability)
                           : fmt::format("{} (sm_{})", card.name, card.capability);
}

Verdict judge(const Report& report) {
  Verdict verdict;
  Problems found;
  if (report.installation && report.driver) {
    if (const auto problem = diagnose(*report.driver)) found.push_back(*problem);
    verdict.summary = judge_installation(*report.installation, *report.driver, found);
  } else {
    verdict.summary = judge_files(report, found);
  }
  for (Problem& problem : found) {
    verdict.status = std::max(verdict.status, static_cast<int>(problem.severity));
    // Eight cards of one kind have one problem.
    if (std::ranges::count(verdict.problems, problem.what, &Problem::what) == 0) {
      verdict.problems.push_back(std::move(problem));
    }
  }
  return verdict;
}

}  // namespace unspool::doctor
