#pragma once

#include <cstddef>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "doctor/problem.h"
#include "doctor/versions.h"

namespace unspool::doctor {

struct Card {
  /// Empty for one that is only named by its capability.
  std::string name;
  int capability = 0;
  std::size_t memory = 0;
};

/// What the kernel knows, whatever libraries are installed.
struct KernelView {
  /// Of the loaded NVIDIA module, such as "580.65.06".
  std::string module_version;
  /// For each NVIDIA card on the PCI bus, the module that drives it, or an empty name.
  std::vector<std::string> card_modules;
};

KernelView read_kernel_view(const std::filesystem::path& sys = "/sys");

struct Driver {
  KernelView kernel;
  /// The real path of libcuda.so.1, or empty with the reason in `load_error`.
  std::string library;
  std::string load_error;
  /// The newest CUDA that it supports.
  Version cuda;
  /// The first CUresult that was not success, and the driver's words for it.
  int status = 0;
  std::string status_text;
  /// CUDA_VISIBLE_DEVICES.
  std::optional<std::string> visible_devices;
  /// In the order of cuda:0, cuda:1 and so on.
  std::vector<Card> cards;
};

/// Loads the driver at run time, so a build without CUDA can ask it too.
Driver probe_driver();

/// Why the driver offers no card, as a warning. A machine without an NVIDIA card has no problem.
std::optional<Problem> diagnose(const Driver& driver);

}  // namespace unspool::doctor
