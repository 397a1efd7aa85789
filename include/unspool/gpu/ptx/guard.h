#pragma once

// The host harness replaces this file, to put a band that no kernel may touch after each piece of a workspace.

#include <cstddef>

namespace unspool::gpu::ptx {

inline constexpr std::size_t kGuardBytes = 0;

inline void forbid(const void* /*from*/, std::size_t /*bytes*/) {}
inline void allow(const void* /*from*/, std::size_t /*bytes*/) {}

}  // namespace unspool::gpu::ptx
