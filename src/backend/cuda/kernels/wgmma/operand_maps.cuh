#pragma once

// A product's operands as the TMA (Hopper's copy engine) is told about them. Packed weights already lie as the kernels
// want them, so it moves their tiles as plain words of eight bytes.

#include "backend/cuda/kernels/types.h"
#include "unspool/gpu/gemm/tile.cuh"
#include "unspool/gpu/runtime/tensor_map.h"

namespace unspool::cuda::wgmma {

inline constexpr int kWordBytes = 8;
inline constexpr int kFloatTileBytes = PackedMatrix::kTileValues * 2;

/// A box is 128 bytes of `box_rows` rows, swizzled. Its x counts in two bytes.
inline gpu::TensorMap map_rows(const void* data, int rows, std::int64_t row_bytes, int box_rows) {
  return gpu::map_tensor({data, 2, {row_bytes / 2, rows, 1}, {row_bytes, row_bytes}, {gpu::kTileDepth, box_rows}});
}

inline int tile_bytes_of(const PackedMatrix& weight) {
  return weight.is_quantised() ? weight.tiles.bytes : kFloatTileBytes;
}

/// A box is one step of `box_panels` panels.
inline gpu::TensorMap map_tiles(const PackedMatrix& weight, int box_panels) {
  const int tile_words = tile_bytes_of(weight) / kWordBytes;
  const std::int64_t words = std::int64_t{weight.steps()} * tile_words;
  const std::int64_t stride = weight.is_quantised() ? weight.panel_bytes() : words * kWordBytes;
  return gpu::map_tensor(
      {weight.data, kWordBytes, {words, weight.panels(), 1}, {stride, stride}, {tile_words, box_panels}, false});
}

/// A box is `box_bytes` of the tails of `box_panels` panels, for a weight that has any.
inline gpu::TensorMap map_tails(const PackedMatrix& weight, int box_bytes, int box_panels) {
  if (weight.tiles.tail_bytes == 0) return {};
  return gpu::map_tensor({weight.tail(0, 0),
                          kWordBytes,
                          {weight.blocks() * weight.tiles.tail_bytes / kWordBytes, weight.panels(), 1},
                          {weight.panel_bytes(), weight.panel_bytes()},
                          {box_bytes / kWordBytes, box_panels},
                          false});
}

}  // namespace unspool::cuda::wgmma
