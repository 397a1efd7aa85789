#pragma once

#include <sanitizer/asan_interface.h>

#include <cstddef>

namespace unspool::gpu::ptx {

inline constexpr std::size_t kGuardBytes = 256;

inline void forbid(const void* from, std::size_t bytes) { ASAN_POISON_MEMORY_REGION(from, bytes); }
inline void allow(const void* from, std::size_t bytes) { ASAN_UNPOISON_MEMORY_REGION(from, bytes); }

}  // namespace unspool::gpu::ptx
