#pragma once

#include <optional>
#include <string>
#include <vector>

#include "doctor/binary/device_code.h"
#include "doctor/machine/cuda_libraries.h"
#include "doctor/machine/driver.h"
#include "doctor/machine/toolkits.h"
#include "doctor/problem.h"
#include "unspool/self_test.h"

namespace unspool::doctor {

/// This build of unspool on this machine.
struct Installation {
  /// As in gpu_targets().
  std::string targets;
  /// The running program's own.
  std::vector<Fatbin> fatbins;
  std::vector<Toolkit> toolkits;
  SelfTest cpu;
  /// One for each of the driver's cards.
  std::vector<SelfTest> gpus;
};

struct FileReport {
  std::string path;
  /// Why it could not be read, if it could not.
  std::string error;
  DeviceCode code;
  std::vector<CudaLibrary> libraries;
};

/// What was found. It has an installation or files.
struct Report {
  /// Unset where a card was named, which is then the one in `cards`.
  std::optional<Driver> driver;
  std::vector<Card> cards;
  std::optional<Installation> installation;
  std::vector<FileReport> files;
};

struct Verdict {
  std::string summary;
  std::vector<Problem> problems;
  int status = 0;
};

Verdict judge(const Report& report);

/// The oldest driver with which a file runs on a card, from its code and the CUDA runtime that it needs.
Version driver_needed(const FileReport& file, int card);

/// "sm_61", or "NVIDIA GeForce GTX 1070 (sm_61)".
std::string describe(const Card& card);

std::string to_text(const Report& report, const Verdict& verdict);
std::string to_json(const Report& report, const Verdict& verdict);

}  // namespace unspool::doctor
