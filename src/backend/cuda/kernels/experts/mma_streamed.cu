// The grouped product on tensor cores where an expert has only a few rows, as in a batch that decodes.

#include "backend/cuda/kernels/experts/panel_stream.cuh"
#include "unspool/gpu/runtime/launch.h"

namespace unspool::cuda::mma {
namespace {

constexpr int kWarps = kPadding / PackedMatrix::kPanelRows;

struct Params {
  GroupedParams grouped;
  Ring ring;
};

/// Each tile's rows times its expert's weight, and the epilogue.
///
/// A warp takes one panel of 16 outputs for one tile of up to eight rows, and streams it through a ring buffer of its
/// own, so there is no barrier. An expert's tiles are neighbours, and share its weight in the L2 cache. Memory
/// bandwidth is the limit.
template <class Stream>
__global__ void __launch_bounds__(kWarps* gpu::kWarpSize) streamed_grouped_kernel(Params params) {
  using T = typename Stream::T;
  ptx::require_mma<T>();
  ptx::release_successor();
  const GroupedParams& p = params.grouped;
  const auto across = static_cast<unsigned>(p.weight.panels_each() / kWarps);
  const int panel = static_cast<int>(blockIdx.x % across) * kWarps + gpu::warp_index();
  ptx::await_predecessor();
  const GroupTile tile = p.tiles[blockIdx.x / across];
  if (tile.rows == 0) return;
  const T* input = row_of(static_cast<const T*>(p.input), tile.first_row, p.weight.all.columns);
  Stream stream(p.weight, panel, input, tile.rows, params.ring);
  stream.choose(tile.group);
  stream.fill(true, true);
  stream.finish(p.output, tile.first_row, [] {});
}

}  // namespace

void streamed_grouped_linear(const gpu::Queue& queue, Format format, const GroupedParams& params) {
  constexpr int kRingBytes = 13 << 10;
  const dim3 blocks(params.tile_count * (params.weight.panels_each() / kWarps));
  with_panel_stream<kFewestTileRows>(format, params.weight, [&](auto* stream) {
    using Stream = std::remove_pointer_t<decltype(stream)>;
    const Ring ring = Stream::ring_within(queue, kRingBytes, params.weight.all, kFewestTileRows);
    gpu::launch("mma::streamed_grouped_linear", streamed_grouped_kernel<Stream>,
                {blocks, kWarps * gpu::kWarpSize, kWarps * ring.bytes()}, queue, Params{params, ring});
  });
}

}  // namespace unspool::cuda::mma
