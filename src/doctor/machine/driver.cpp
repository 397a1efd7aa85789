#include "doctor/machine/driver.h"

#include <dlfcn.h>
#include <fmt/core.h>
#include <link.h>

#include <algorithm>
#include <array>
#include <cstdlib>

#include "doctor/machine/environment.h"

namespace unspool::doctor {
namespace {

namespace fs = std::filesystem;

/// Values of CUresult.
enum Status {
  kOutOfMemory = 2,
  kStub = 34,
  kTooOld = 35,
  kNoDevice = 100,
  kInvalidDevice = 101,
  kOperatingSystem = 304,
  kNoSuchFunction = 500,
  kNotReady = 802,
  kMismatch = 803,
  kCompatibilityUnsupported = 804,
  kUnknown = 999
};

template <class... Arguments>
int call(void* library, const char* name, Arguments... arguments) {
  const auto function = reinterpret_cast<int (*)(Arguments...)>(::dlsym(library, name));
  return function != nullptr ? function(arguments...) : kNoSuchFunction;
}

int read_card(void* library, int index, Card& card) {
  constexpr int kMajorAttribute = 75, kMinorAttribute = 76;
  int device = 0, major = 0, minor = 0;
  std::array<char, 256> name{};
  int status = call(library, "cuDeviceGet", &device, index);
  if (status == 0) status = call(library, "cuDeviceGetName", name.data(), static_cast<int>(name.size()) - 1, device);
  if (status == 0) status = call(library, "cuDeviceGetAttribute", &major, kMajorAttribute, device);
  if (status == 0) status = call(library, "cuDeviceGetAttribute", &minor, kMinorAttribute, device);
  if (status == 0) status = call(library, "cuDeviceTotalMem_v2", &card.memory, device);
  card.name = name.data();
  card.capability = major * 10 + minor;
  return status;
}

int read_cards(void* library, std::vector<Card>& cards) {
  int count = 0;
  int status = call(library, "cuInit", 0U);
  if (status == 0) status = call(library, "cuDeviceGetCount", &count);
  for (int index = 0; index < count && status == 0; ++index) {
    Card card;
    status = read_card(library, index, card);
    if (status == 0) cards.push_back(card);
  }
  return status;
}

Problem warning(std::string kind, std::string what, std::string fix) {
  return {Problem::Severity::kWarning, std::move(kind), std::move(what), std::move(fix)};
}

constexpr const char* kInstall =
    "Install NVIDIA's driver and reboot. Maxwell, Pascal and Volta cards need the 580 series or an earlier one, with "
    "the proprietary kernel module. In a container, pass the GPU in, as with `docker run --gpus all`.";

std::optional<Problem> diagnose_absence(const Driver& driver) {
  const KernelView& kernel = driver.kernel;
  if (driver.library.empty() && !kernel.module_version.empty()) {
    return warning("no_driver",
                   fmt::format("the kernel module {} is loaded, but not its library: {}", kernel.module_version,
                               driver.load_error),
                   "Install the driver's libcuda package, of the same version. In a container, pass the GPU in, as "
                   "with `docker run --gpus all`.");
  }
  if (!driver.library.empty() && driver.visible_devices) {
    return warning("no_device",
                   fmt::format("no GPU is visible, and CUDA_VISIBLE_DEVICES is \"{}\"", *driver.visible_devices),
                   "Unset CUDA_VISIBLE_DEVICES, or set it to numbers that `nvidia-smi -L` lists.");
  }
  if (std::ranges::count(kernel.card_modules, "nouveau") > 0) {
    return warning("no_driver", "the NVIDIA card is driven by nouveau, which has no CUDA", kInstall);
  }
  if (!driver.library.empty()) {
    return warning("no_device", "the driver is installed, but finds no GPU (error 100)",
                   "If there is a card, see `nvidia-smi` and `dmesg | grep NVRM`: the kernel module may not be loaded, "
                   "or this driver may not support the card. Drivers after the 580 series need Turing or later.");
  }
  if (kernel.card_modules.empty()) return std::nullopt;
  return warning("no_driver", "there is an NVIDIA card, but no driver, so CUDA programs give error 35", kInstall);
}

}  // namespace

KernelView read_kernel_view(const fs::path& sys) {
  KernelView view{.module_version = first_line(sys / "module/nvidia/version")};
  for (const fs::path& device : entries_of(sys / "bus/pci/devices")) {
    if (first_line(device / "vendor") != "0x10de" || !first_line(device / "class").starts_with("0x03")) continue;
    std::error_code unbound;
    view.card_modules.push_back(fs::read_symlink(device / "driver", unbound).filename().string());
  }
  return view;
}

Driver probe_driver() {
  Driver driver{.kernel = read_kernel_view()};
  if (driver.kernel.module_version.empty()) {
    // A sandbox may offer /proc/driver but not /sys/module.
    for (const std::string& word : split(first_line("/proc/driver/nvidia/version"), " ")) {
      if (word.find('.') == std::string::npos || word.find_first_not_of("0123456789.") != std::string::npos) continue;
      driver.kernel.module_version = word;
      break;
    }
  }
  if (const char* visible = std::getenv("CUDA_VISIBLE_DEVICES")) driver.visible_devices = visible;

  // Never closed: the driver starts threads.
  void* library = ::dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) {
    driver.load_error = ::dlerror();
    return driver;
  }
  const link_map* map = nullptr;
  driver.library = ::dlinfo(library, RTLD_DI_LINKMAP, &map) == 0 ? real_path(map->l_name).string() : "libcuda.so.1";
  if (int version = 0; call(library, "cuDriverGetVersion", &version) == 0) driver.cuda = Version::of_cuda(version);
  driver.status = read_cards(library, driver.cards);
  const char* text = nullptr;
  if (driver.status != 0 && call(library, "cuGetErrorString", driver.status, &text) == 0 && text != nullptr) {
    driver.status_text = text;
  }
  return driver;
}

std::optional<Problem> diagnose(const Driver& driver) {
  const auto failure = [&](const char* kind, const std::string& what, const char* fix) {
    return warning(kind, fmt::format("{} (error {})", what, driver.status), fix);
  };
  const std::string& module = driver.kernel.module_version;
  switch (driver.status) {
    case 0: return driver.cards.empty() ? diagnose_absence(driver) : std::nullopt;
    case kNoDevice: return diagnose_absence(driver);
    case kStub:
      return failure("stub_driver", driver.library + " is the toolkit's stub for linking, and not a driver",
                     "Take its folder out of LD_LIBRARY_PATH, and remove any link to it named libcuda.so.1.");
    case kTooOld: return failure("driver_too_old", "the driver is too old, or only partly installed", kInstall);
    case kMismatch:
      return failure("driver_mismatch",
                     fmt::format("{} and the kernel module{} are from different drivers", driver.library,
                                 module.empty() ? "" : ", " + module + ","),
                     "After a driver update, reboot. Otherwise remove the stray libcuda.so.1, which is often in a "
                     "cuda/compat folder.");
    case kCompatibilityUnsupported:
      return failure("driver_mismatch", driver.library + " is a forward-compatibility driver, which this card refuses",
                     "Remove the cuda-compat package, or take its folder out of LD_LIBRARY_PATH and ld.so.conf.");
    case kInvalidDevice:
      return failure("no_device", "the list of GPUs is not valid",
                     "Check CUDA_VISIBLE_DEVICES for a repeated number, and that `nvidia-smi -L` lists every card.");
    case kNotReady:
      return failure("driver_failed", "the system is not ready for CUDA",
                     "Start nvidia-fabricmanager, in the same version as the driver.");
    case kOutOfMemory:
      return failure("driver_failed", "the driver could not reserve memory to start",
                     "Lift any `ulimit -v`. Under AddressSanitizer, set ASAN_OPTIONS=protect_shadow_gap=0.");
    case kOperatingSystem:
    case kUnknown:
      return failure("driver_failed", "the driver cannot reach its kernel modules",
                     "Check that you may open /dev/nvidia*. After a suspend, run `sudo modprobe -r nvidia_uvm && sudo "
                     "modprobe nvidia_uvm`, or reboot.");
    default:
      return failure(
          "driver_failed",
          fmt::format("{} failed{}{}", driver.library, driver.status_text.empty() ? "" : ": ", driver.status_text),
          "See `nvidia-smi` and `dmesg | grep NVRM`. If a reboot does not help, reinstall the driver.");
  }
}

}  // namespace unspool::doctor
