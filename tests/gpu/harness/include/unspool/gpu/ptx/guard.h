#pragma once

#include <sanitizer/asan_interface.h>

#include <cstddef>

namespace unspool::gpu::ptx {

inline constexpr std::size_t kGuardBytes = 256;
#ifdef __SANITIZE_ADDRESS__
inline constexpr bool kChecksGuards = true;
#else
inline constexpr bool kChecksGuards = false;
#endif

/// Cleared during a dry run, whose memory the sanitizer does not manage: its bands would outlive it.
inline bool places_guards = true;

inline void forbid(const void* from, std::size_t bytes) {
  if (places_guards) ASAN_POISON_MEMORY_REGION(from, bytes);
}
inline void allow(const void* from, std::size_t bytes) { ASAN_UNPOISON_MEMORY_REGION(from, bytes); }

}  // namespace unspool::gpu::ptx
