#pragma once

#include <array>
#include <cstdint>

namespace unspool::gpu {

/// Three dimensions of global memory, innermost first, and the box that one bulk copy moves.
struct TensorShape {
  /// The address and the strides are multiples of 16 bytes.
  const void* data = nullptr;
  /// 1, 2 or 8.
  int value_bytes = 2;
  std::array<std::int64_t, 3> extents{};
  /// In bytes, for the outer two.
  std::array<std::int64_t, 2> strides{};
  /// The box is one deep. Neither side is over 256.
  std::array<int, 2> box{};
  /// Whether a box, which must then be 128 bytes wide, lies in shared memory as a tile of gemm/tile.cuh.
  bool swizzled = true;
};

/// What Hopper's copy engine, the tensor memory accelerator (TMA), is told about a tensor.
struct alignas(64) TensorMap {
  std::uint64_t opaque[16];
};

TensorMap map_tensor(const TensorShape& shape);

}  // namespace unspool::gpu
