#pragma once

namespace unspool::gpu::ptx {

/// The most threads on one multiprocessor of the target being compiled.
#if __CUDA_ARCH__ == 750
inline constexpr int kResidentThreads = 1024;
#elif __CUDA_ARCH__ > 800 && __CUDA_ARCH__ != 900 && __CUDA_ARCH__ != 1000
inline constexpr int kResidentThreads = 1536;
#else
inline constexpr int kResidentThreads = 2048;
#endif

/// For a launch bound that was tuned on that card, and would make the code for others spill.
#if __CUDA_ARCH__ == 900
inline constexpr bool kForHopper = true;
#else
inline constexpr bool kForHopper = false;
#endif

/// The same for Maxwell and Pascal.
#if __CUDA_ARCH__ < 700
inline constexpr bool kBeforeVolta = true;
#else
inline constexpr bool kBeforeVolta = false;
#endif

/// For __launch_bounds__, which is an error where it asks for more blocks than a multiprocessor holds.
template <int kThreads, int kWanted>
inline constexpr int kBlocksUpTo = kThreads* kWanted <= kResidentThreads ? kWanted : kResidentThreads / kThreads;

}  // namespace unspool::gpu::ptx
