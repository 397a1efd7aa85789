// Highway includes this file again for each instruction set, and with it the files under simd/, which therefore have no
// include guards and count on the includes here.

#include "backend/cpu/kernels.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <limits>
#include <numbers>
#include <type_traits>
#include <utility>

#include "backend/quant/quantiser.h"

#if defined(__x86_64__)
#include <cpuid.h>
#endif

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
#include "backend/cpu/simd/dots-inl.h"
#include "backend/cpu/simd/quantise-inl.h"
#include "backend/cpu/simd/scales-inl.h"
#include "backend/cpu/simd/codes-inl.h"
#include "backend/cpu/simd/integer-product-inl.h"
#include "backend/cpu/simd/fp8-inl.h"
#include "backend/cpu/simd/linear-inl.h"
#include "backend/cpu/simd/rows-inl.h"
#include "backend/cpu/simd/attention-inl.h"
#include "backend/cpu/simd/delta-net-inl.h"
HWY_AFTER_NAMESPACE();
// clang-format on

namespace unspool::cpu::HWY_NAMESPACE {

constexpr std::string_view kTier = HWY_TARGET == HWY_AVX3 ? "avx512" : HWY_TARGET == HWY_AVX2 ? "avx2" : "portable";

template <class Dots>
constexpr Kernels kernels_with(bool vnni) {
  return {kTier,   kPanelWidth,   vnni,    quantise_weights, quantise<Dots>, linear<Dots>,
          norm,    elementwise,   rotate,  attend,           convolve,       delta_rule,
          largest, find_at_least, sum_exp, subtract,         weigh};
}

Kernels target_kernels([[maybe_unused]] bool allow_vnni) {
#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2
  unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
  __get_cpuid_count(7, HWY_TARGET == HWY_AVX3 ? 0 : 1, &eax, &ebx, &ecx, &edx);
  const bool has_vnni = (HWY_TARGET == HWY_AVX3 ? ecx & bit_AVX512VNNI : eax & bit_AVXVNNI) != 0;
  if (allow_vnni && has_vnni) return kernels_with<VnniDots>(true);
#endif
  return kernels_with<PlainDots>(false);
}

}  // namespace unspool::cpu::HWY_NAMESPACE

#if HWY_ONCE
namespace unspool::cpu {

namespace {

/// Only AMD's Zen 5 is known to.
bool prefers_two_streams() {
#if defined(__x86_64__)
  constexpr unsigned kZen5Family = 0x1a;
  unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
  __get_cpuid(1, &eax, &ebx, &ecx, &edx);
  return __builtin_cpu_is("amd") && (eax >> 8 & 0xf) + (eax >> 20 & 0xff) == kZen5Family;
#else
  return false;
#endif
}

}  // namespace

std::vector<Kernels> supported_kernels(bool allow_vnni) {
  std::vector<Kernels> supported;
  const auto offer = [&](std::int64_t target, Kernels (*kernels)(bool)) {
    if (target != HWY_STATIC_TARGET && kernels != nullptr && (hwy::SupportedTargets() & target) != 0) {
      supported.push_back(kernels(allow_vnni));
    }
  };
  offer(HWY_AVX3, HWY_CHOOSE_AVX3(target_kernels));
  offer(HWY_AVX2, HWY_CHOOSE_AVX2(target_kernels));
  supported.push_back(HWY_STATIC_DISPATCH(target_kernels)(allow_vnni));
  for (Kernels& kernels : supported) kernels.prefers_two_streams = prefers_two_streams();
  return supported;
}

}  // namespace unspool::cpu
#endif
