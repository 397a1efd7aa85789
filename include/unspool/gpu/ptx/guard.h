#pragma once

// The host harness replaces this file, to put a band that no kernel may touch after each piece of a workspace.

#include <cstddef>

namespace unspool::gpu::ptx {

inline constexpr std::size_t kGuardBytes = 0;
/// Where bands are checked, no piece may lie over the band of another.
inline constexpr bool kChecksGuards = false;

inline void forbid(const void* /*from*/, std::size_t /*bytes*/) {}
inline void allow(const void* /*from*/, std::size_t /*bytes*/) {}

}  // namespace unspool::gpu::ptx
