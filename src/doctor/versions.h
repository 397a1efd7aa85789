#pragma once

// NVIDIA's rules for which code, card, toolkit and driver go together. A capability is written as in sm_86: 86.

#include <compare>
#include <string>
#include <string_view>

namespace unspool::doctor {

/// A release of CUDA, or of the PTX language. 0.0 is unknown.
struct Version {
  int major = 0;
  int minor = 0;

  /// From the form of CUDART_VERSION, in which 12090 is 12.9.
  static Version of_cuda(int number) { return {number / 1000, number % 1000 / 10}; }

  bool known() const { return major > 0; }
  std::string text() const;
  auto operator<=>(const Version&) const = default;
};

/// One form in which a kernel is stored.
struct Code {
  enum class Kind { kMachine, kPtx, kLinkTimeIr };
  /// kArchitecture is a target with the suffix `a`, and kFamily one with `f`.
  enum class Scope { kPlain, kArchitecture, kFamily };

  Kind kind = Kind::kMachine;
  int capability = 0;
  Scope scope = Scope::kPlain;
  /// The version of the language, for PTX.
  Version ptx;

  /// As nvcc names it: "sm_90a", "compute_75" or "lto_80".
  std::string name() const;
  /// Given a driver that is new enough.
  bool runs_on(int card) const;
  auto operator<=>(const Code&) const = default;
};

/// "8.6" for 86.
std::string dotted(int capability);
/// Takes "sm_86", "86" or "8.6". Throws InputError.
int parse_capability(std::string_view text);

/// The first release of CUDA whose driver compiles this PTX.
Version cuda_for_ptx(Version ptx);
/// Such as "driver 580 or later (CUDA 13.0)".
std::string driver_for(Version cuda);

/// The capabilities for which a toolkit makes machine code. Its PTX reaches later ones.
struct CapabilityRange {
  int oldest = 0;
  int newest = 0;
};
CapabilityRange targets_of(Version toolkit);
/// The toolkits that make machine code for a card, such as "CUDA 12.9 or earlier".
std::string toolkits_for(int card);

}  // namespace unspool::doctor
