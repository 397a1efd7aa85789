#pragma once

#include <string>
#include <vector>

namespace unspool {

/// One family of kernels, run on tiny models and compared with the reference back end.
struct SelfCheck {
  /// Such as "sampling filters".
  std::string name;
  /// In a log-probability, over all the formats.
  double largest_error = 0;
  /// The first thing that was wrong, if anything was.
  std::string failure;

  bool passed() const { return failure.empty(); }
};

struct TierTest {
  /// Such as "mma" or "avx2".
  std::string tier;
  /// The formats of weights that were tested: all that the tier takes on this device.
  std::vector<std::string> dtypes;
  /// Empty where no model could be loaded.
  std::vector<SelfCheck> checks;
  /// Why a model could not be loaded, such as a lack of memory.
  std::string obstacle;
};

struct SelfTest {
  /// Why the device cannot be used, if it cannot.
  std::string obstacle;
  /// The best is last.
  std::vector<TierTest> tiers;
};

/// These need no files and a few megabytes. A device that fails is reported, not thrown.
SelfTest self_test_cpu();
SelfTest self_test_gpu(int index);

/// The GPUs that this build was compiled for, as a CMake list such as "61-real;90". Empty without CUDA.
std::string gpu_targets();

}  // namespace unspool
