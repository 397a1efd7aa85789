#pragma once

#include <cstdint>

namespace unspool::gpu {

/// 16-bit floats as storage only. Arithmetic is fp32, after ptx::unpack().
struct F16 {
  std::uint16_t bits;
};

struct BF16 {
  std::uint16_t bits;
};

}  // namespace unspool::gpu
