#pragma once

// The tensor-core product of decode, where a few rows meet a weight that is read once, as in a GEMV.
//
// All blocks run at once and have equal work, so they end together. With so few warps on a multiprocessor each
// instruction's latency counts, so addresses advance by addition alone. A small weight can take more rows than a
// stream: they go in groups, each with blocks of its own (blockIdx.y).

#include <algorithm>

#include "backend/cuda/kernels/epilogue.cuh"
#include "backend/cuda/kernels/mma/kernels.h"
#include "backend/cuda/kernels/mma/ring.cuh"
#include "backend/cuda/kernels/row_norm.cuh"
#include "unspool/gpu/runtime/launch.h"

namespace unspool::cuda::mma {

inline constexpr int kStreamedThreads = kSlices * gpu::kWarpSize;
inline constexpr int kUsualStages = 6;
static_assert(kStreamedThreads == RowNorm::kThreads);

/// Shared memory holds the rings, then the slices' sums for a batch of panels, then what a fused norm needs.
struct StreamedLayout {
  StreamedLayout() = default;
  StreamedLayout(const Ring& own_ring, int columns, int rows, bool fused_norm, int panels)
      : ring(own_ring),
        batch_panels(std::min(panels, 16 / rows)),
        norm_scratch(kSlices * (ring.bytes() + batch_panels * rows * PackedMatrix::kPanelRows * 4)),
        normed_rows(norm_scratch + (fused_norm ? rows * static_cast<int>(sizeof(RowNorm::Scratch)) : 0)),
        normed_stride(columns * 2 + gpu::kChunkBytes),
        bytes(normed_rows + (fused_norm ? rows * normed_stride : 0)) {}

  Ring ring;
  int batch_panels;
  int norm_scratch;
  int normed_rows;
  int normed_stride;
  int bytes;
};

/// A part of the weight, and the blocks that take it.
struct StreamedPart {
  PackedMatrix weight;
  int first_block;
  int blocks;
  int first_output;
};

template <int kParts>
struct StreamedParams {
  /// One that is not used starts past the grid.
  StreamedPart parts[kParts];
  StreamedLayout layout;
  int rows;
  int group_rows;
  const void* input;
  LinearOutput output;
  NormParams norm;
};

/// The fused norm: every block normalises the rows into its own shared memory. Block 0 also writes them to global
/// memory, for any later stage that reads the norm.
template <class Stream>
__device__ __forceinline__ void normalise_rows(const RowNorm& row_norm, const StreamedParams<Stream::kParts>& p) {
  using T = typename Stream::T;
  auto* scratch = reinterpret_cast<RowNorm::Scratch*>(ptx::shared_memory() + p.layout.norm_scratch);
#pragma unroll 1
  for (int row = 0; row < p.rows; ++row) {
    char* shared_row = row_of(ptx::shared_memory() + p.layout.normed_rows, row, p.layout.normed_stride);
    row_norm.run<Stream::kIsQuantised>(row, scratch[row], [&](int column, float4 values) {
      store4(reinterpret_cast<T*>(shared_row) + column, values);
      if (blockIdx.x == 0) store_normed<T>(p.norm, row, column, values);
    });
  }
  __syncthreads();
}

/// Split-K GEMV: input * weight^T and its epilogue, after a norm of the input if the stream's input is resident.
///
/// A block takes whole panels of 16 output columns, and each of its eight warps takes one slice of K. A warp streams
/// its weight tiles through a ring buffer of its own in shared memory; on Hopper it fills the ring while the previous
/// kernel still runs. Apart from the norm, warps meet at a barrier only after a batch of panels, to add their slices in
/// order. Reading the weight is nearly all the work, so memory bandwidth is the limit.
template <class Stream, bool kIsOneGroup>
__global__ void __launch_bounds__(kStreamedThreads, 2) streamed_linear_kernel(StreamedParams<Stream::kParts> p) {
  constexpr int kParts = Stream::kParts;
  using T = typename Stream::T;
  constexpr int kPanel = PackedMatrix::kPanelRows;
  ptx::require_mma<T>();
  ptx::release_successor();
  const StreamedLayout& layout = p.layout;
  // With one group, the count of rows stays a constant of the launch.
  const int first_row = kIsOneGroup ? 0 : static_cast<int>(blockIdx.y) * p.group_rows;
  const int rows = kIsOneGroup ? p.rows : min(p.group_rows, p.rows - first_row);
  const auto block = static_cast<int>(blockIdx.x);
  StreamedPart part = p.parts[0];
#pragma unroll
  for (int i = 1; i < kParts; ++i) {
    if (block >= p.parts[i].first_block) part = p.parts[i];
  }
  if constexpr (kParts == 1) part.first_block = part.first_output = 0;

  const Share share = Share::slice(part.weight, block - part.first_block, part.blocks);
  Stream stream(part.weight, share, layout.ring,
                {row_of(static_cast<const char*>(p.input), first_row, part.weight.columns * 2), rows,
                 ptx::shared_base() + layout.normed_rows, layout.normed_stride});
  fill_ring(stream, layout.ring, true, false);

  // In each batch a thread finishes four columns of one row of one panel.
  const int own_panel = gpu::thread_index() / 4 / rows;
  const int own_row = first_row + gpu::thread_index() / 4 % rows;
  const auto epilogue_for = [&](int batch) {
    const int panel = share.panel(min(batch + own_panel, share.panels - 1));
    return Epilogue<T>(p.output, part.first_output + panel * kPanel + gpu::thread_index() % 4 * 4);
  };
  Epilogue<T> epilogue = epilogue_for(0);
  float* const slices = reinterpret_cast<float*>(ptx::shared_memory() + kSlices * layout.ring.bytes());
  const int slice_values = layout.batch_panels * rows * kPanel;

  const auto take_inputs = [&] {
    if constexpr (Stream::kHasResidentInput) {
      const RowNorm row_norm(p.norm, 0);
      ptx::await_predecessor();
      normalise_rows<Stream>(row_norm, p);
    } else {
      ptx::await_predecessor();
      fill_ring(stream, layout.ring, false, true);
    }
  };
  if (!Stream::kRehearses) take_inputs();

#pragma unroll 1
  for (int batch = 0, most = Stream::kRehearses ? layout.ring.no_panels() : layout.batch_panels;;) {
    const int panels = min(most, share.panels - batch);
    typename Epilogue<T>::RowOperands operands{};
    if (own_panel < panels) operands = epilogue.load(own_row);
    // A deeper ring gains before the first wait, so it is not worth another branch at each later one.
    stream.template multiply<kUsualStages>(panels, [&](int panel, const auto& sums) {
      share_sums(sums, rows, row_of(row_of(slices, gpu::warp_index(), slice_values), panel, rows * kPanel));
    });
    if (Stream::kRehearses && most == 0) {
      take_inputs();
      most = layout.batch_panels;
      continue;
    }
    __syncthreads();
    float4 total{};
    if (own_panel < panels) {
#pragma unroll
      for (int slice = 0; slice < kSlices; ++slice) {
        total = total + load4(row_of(row_of(slices, slice, slice_values), gpu::thread_index(), 4));
      }
    }
    batch += panels;
    if (batch < share.panels) __syncthreads();
    if (own_panel < panels) epilogue.store(own_row, total, operands);
    if (batch == share.panels) return;
    if (own_panel < panels) epilogue = epilogue_for(batch);
  }
}

/// Sizes the grid and the rings for groups of `group_rows` rows. A weight from `large_values` on gets two blocks on
/// each multiprocessor.
template <class Stream, bool kIsOneGroup>
void launch_streams(const gpu::Queue& queue, const LinearParams& linear, const PackedParts& parts,
                    const NormParams* input_norm, int group_rows, std::int64_t large_values) {
  StreamedParams<Stream::kParts> params{
      {}, {}, linear.rows, group_rows, linear.input, linear.output, input_norm != nullptr ? *input_norm : NormParams{}};
  const int multiprocessors = queue.limits.multiprocessors;
  const int groups = divide_up(linear.rows, group_rows);
  const int all_panels = parts.rows() / PackedMatrix::kPanelRows;
  const int sharing = parts.values() >= large_values || groups > 1 || !queue.overlap ? 2 : 1;
  const int most_blocks = std::max(parts.count, multiprocessors * sharing / groups);
  int panels = divide_up(all_panels, most_blocks) - 1;
  int blocks = most_blocks + 1;
  while (blocks > most_blocks) {
    ++panels;
    blocks = 0;
    for (int i = 0, first_output = 0; i < Stream::kParts; first_output += parts.at[i++].rows) {
      params.parts[i] = {parts.at[i], blocks, divide_up(parts.at[i].panels(), panels), first_output};
      blocks += params.parts[i].blocks;
    }
  }

  // Half of the shared memory is left for a neighbour: the next kernel's block, or this kernel's second. A lull
  // is time to load more than that, and the kernels that cause it need little.
  const bool fills_lull = linear.follows_lull && queue.overlap && sharing == 1;
  const int budget = fills_lull ? queue.limits.shared_bytes * 68 / 100 : queue.limits.shared_bytes / 2 - 512;
  const PackedMatrix& widest = *std::max_element(
      parts.at, parts.at + parts.count, [](const auto& a, const auto& b) { return a.tiles.bytes < b.tiles.bytes; });
  const auto layout = [&](const Ring& ring) {
    return StreamedLayout(ring, widest.columns, group_rows, input_norm != nullptr, panels);
  };
  Ring ring =
      Stream::stage(widest, group_rows, (budget - layout({}).bytes) / kSlices / Ring::fewest_stages(queue.limits));
  // A quantised weight takes more instructions for each byte, so it wants a deep ring in both blocks.
  const bool halves = !Stream::kIsQuantised && blocks * groups > multiprocessors;
  const int depth = fills_lull ? Ring::kMaxStages : kUsualStages / (halves ? sharing : 1);
  ring.stages = std::min(depth, panels * divide_up(widest.steps(), kSlices * ring.steps));
  while (ring.stages > 1 && layout(ring).bytes > budget) --ring.stages;

  params.layout = layout(ring);
  gpu::launch("mma::streamed_linear", streamed_linear_kernel<Stream, kIsOneGroup>,
              {dim3(blocks, groups), kStreamedThreads, params.layout.bytes}, queue, params);
}

}  // namespace unspool::cuda::mma
