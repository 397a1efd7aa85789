// Dequantises a whole weight ahead of a prefill GEMM with so many rows that Hopper's 16-bit kernel repays the extra
// pass.

#include "backend/cuda/kernels/mma/kernels.h"
#include "backend/cuda/kernels/mma/quantised_operand.cuh"
#include "unspool/gpu/gemm/tile.cuh"
#include "unspool/gpu/runtime/launch.h"

namespace unspool::cuda::mma {
namespace {

constexpr int kWarps = 4;
constexpr int kTileBytes = PackedMatrix::kTileValues * 2;

struct Params {
  PackedMatrix weight;
  char* expanded;
};

/// Dequantises a weight into scratch memory, as a packed 16-bit weight.
///
/// A warp takes one tile of 16 x 64 values. It builds the swizzled tile in shared memory and, after a warp barrier,
/// writes it out in coalesced stores. There is little arithmetic for each byte, so memory bandwidth is the limit.
template <class T>
__global__ void __launch_bounds__(kWarps* gpu::kWarpSize) expand_kernel(Params p) {
  ptx::require_mma<T>();
  const int lane = gpu::lane_index();
  const int index = static_cast<int>(blockIdx.x) * kWarps + gpu::warp_index();
  const int panel = index / p.weight.steps();
  const int step = index % p.weight.steps();
  const char* from = p.weight.quantised_tile(panel, step);
  char* tile = row_of(ptx::shared_memory(), gpu::warp_index(), kTileBytes);
  with_kind<true>(p.weight.tiles.kind, [&](auto kind) {
    using Kind = decltype(kind);
    LaneCodes codes;
    codes.load<Kind>(from, lane);
    const TileScales<T, Kind> scales(p.weight.tiles.format, lane, from, p.weight.tail(panel, step));
#pragma unroll
    for (int quarter = 0; quarter < 4; ++quarter) {
      const uint4 operand = scales.operand(codes, quarter, p.weight.tiles);
      const std::uint32_t pairs[] = {operand.x, operand.y, operand.z, operand.w};
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const int chunk = gpu::tile_offset(lane / 4 + 8 * (i % 2), 2 * quarter + i / 2);
        reinterpret_cast<std::uint32_t*>(tile + chunk)[lane % 4] =
            Pairs<T>::shifted(pairs[i], kUnitExponent<T>, kUnitExponent<T>);
      }
    }
  });
  ptx::sync_warp();
  ptx::await_predecessor();
  auto* to = reinterpret_cast<uint4*>(row_of(p.expanded, index, kTileBytes));
#pragma unroll
  for (int at = 0; at < kTileBytes / gpu::kChunkBytes; at += gpu::kWarpSize) {
    to[at + lane] = reinterpret_cast<const uint4*>(tile)[at + lane];
  }
}

}  // namespace

void expand(const gpu::Queue& queue, Format format, const PackedMatrix& weight, void* to) {
  static_assert(kPadding % (kWarps * PackedMatrix::kPanelRows) == 0);
  const gpu::LaunchShape shape{dim3(weight.panels() / kWarps * weight.steps()), kWarps * gpu::kWarpSize,
                               kWarps * kTileBytes};
  with_half_type(format, [&](auto type) {
    gpu::launch("mma::expand", expand_kernel<decltype(type)>, shape, queue, Params{weight, static_cast<char*>(to)});
  });
}

}  // namespace unspool::cuda::mma
