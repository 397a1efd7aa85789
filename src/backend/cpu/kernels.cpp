// Highway includes this file again for each instruction set, and with it the files under simd/, which therefore have no
// include guards and count on the includes here.

#include "backend/cpu/kernels.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <limits>
#include <numbers>
#include <utility>

// Besides AVX-512 and AVX2, only the compiler's baseline is built.
#ifndef HWY_DISABLED_TARGETS
#if defined(__x86_64__)
#define HWY_DISABLED_TARGETS (HWY_SSSE3 | HWY_SSE4 | (HWY_AVX3 - 1))
#else
#define HWY_DISABLED_TARGETS (HWY_SVE | HWY_SVE2 | HWY_SVE_256 | HWY_SVE2_128 | HWY_RVV)
#define HWY_COMPILE_ONLY_STATIC
#endif
#endif

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/kernels.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
#include "backend/cpu/simd/vectors-inl.h"
#include "backend/cpu/simd/product-inl.h"
#include "backend/cpu/simd/linear-inl.h"
#include "backend/cpu/simd/rows-inl.h"
#include "backend/cpu/simd/attention-inl.h"
HWY_AFTER_NAMESPACE();
// clang-format on

namespace unspool::cpu::HWY_NAMESPACE {

constexpr std::string_view kTier = HWY_TARGET == HWY_AVX3 ? "avx512" : HWY_TARGET == HWY_AVX2 ? "avx2" : "portable";
constexpr Kernels kKernels{kTier, kPanelWidth, linear, norm, attend, largest, find_at_least, sum_exp, subtract, weigh};

}  // namespace unspool::cpu::HWY_NAMESPACE

#if HWY_ONCE
namespace unspool::cpu {

std::vector<Kernels> supported_kernels() {
  std::vector<Kernels> supported;
  const auto offer = [&](std::int64_t target, const Kernels* kernels) {
    if (target != HWY_STATIC_TARGET && kernels != nullptr && (hwy::SupportedTargets() & target) != 0) {
      supported.push_back(*kernels);
    }
  };
  offer(HWY_AVX3, HWY_CHOOSE_AVX3(kKernels));
  offer(HWY_AVX2, HWY_CHOOSE_AVX2(kKernels));
  supported.push_back(HWY_STATIC_DISPATCH(kKernels));
  return supported;
}

}  // namespace unspool::cpu
#endif
