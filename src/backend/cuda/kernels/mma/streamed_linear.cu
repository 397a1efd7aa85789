// The tensor-core product of decode, where a few rows meet a weight that is read once, as in a GEMV.
//
// All blocks run at once and have equal work, so they end together. With so few warps on a multiprocessor each
// instruction's latency counts, so addresses advance by addition alone. A small weight can take more than 16 rows: they
// go in groups, each with blocks of its own (blockIdx.y).

#include <algorithm>

#include "backend/cuda/kernels/epilogue.cuh"
#include "backend/cuda/kernels/mma/kernels.h"
#include "backend/cuda/kernels/mma/tile_stream.cuh"
#include "backend/cuda/kernels/row_norm.cuh"
#include "unspool/gpu/runtime/launch.h"

namespace unspool::cuda::mma {
namespace {

constexpr int kThreads = kSlices * gpu::kWarpSize;
constexpr int kPanel = PackedMatrix::kPanelRows;
constexpr int kUsualStages = 6;
constexpr int kMaxStages = 12;
static_assert(kThreads == RowNorm::kThreads);

/// Shared memory holds the rings, then the slices' sums for a batch of panels, then what a fused norm needs.
struct Layout {
  int stages;
  /// A few steps of the weight and, without a fused norm, of each input row.
  int stage_bytes;
  int input_stride;
  int batch_panels;
  int sums;
  int norm_scratch;
  int normed_rows;
  int bytes;
};

template <class Stage>
Layout lay_out(const PackedMatrix& weight, int rows, bool fused_norm, int panels, int stages) {
  constexpr int kMaxBatchRows = 16;
  Layout layout{};
  layout.stages = stages;
  layout.input_stride = fused_norm ? weight.columns * 2 + gpu::kChunkBytes : Stage::kInputStride;
  layout.stage_bytes = divide_up(Stage::kWeightBytes + (fused_norm ? 0 : rows * layout.input_stride), 128) * 128;
  layout.batch_panels = std::min(panels, kMaxBatchRows / rows);
  layout.sums = kSlices * stages * layout.stage_bytes;
  layout.norm_scratch = layout.sums + kSlices * layout.batch_panels * rows * kPanel * static_cast<int>(sizeof(float));
  layout.normed_rows = layout.norm_scratch + (fused_norm ? rows * static_cast<int>(sizeof(RowNorm::Scratch)) : 0);
  layout.bytes = layout.normed_rows + (fused_norm ? rows * layout.input_stride : 0);
  return layout;
}

struct Params {
  LinearParams linear;
  NormParams norm;
  Layout layout;
  int group_rows;

  __device__ int first_row() const { return static_cast<int>(blockIdx.y) * group_rows; }
  __device__ int rows() const { return min(group_rows, linear.rows - first_row()); }
};

/// The fused norm: every block normalises the rows into its own shared memory. Block 0 also writes them to global
/// memory, for any later stage that reads the norm.
template <class T>
__device__ __forceinline__ void normalise_rows(const RowNorm& row_norm, const Params& p) {
  auto* scratch = reinterpret_cast<RowNorm::Scratch*>(ptx::shared_memory() + p.layout.norm_scratch);
#pragma unroll 1
  for (int row = 0; row < p.linear.rows; ++row) {
    char* shared_row = row_of(ptx::shared_memory() + p.layout.normed_rows, row, p.layout.input_stride);
    row_norm.run(row, scratch[row], [&](int column, float4 values) {
      store4(reinterpret_cast<T*>(shared_row) + column, values);
      if (blockIdx.x == 0) store_normed<T>(p.norm, row, column, values);
    });
  }
  __syncthreads();
}

/// Split-K GEMV for up to kRows rows: input * weight^T and its epilogue, after a norm of the input if kFusedNorm.
///
/// A block takes whole panels of 16 output columns, and each of its eight warps takes one slice of K. A warp streams
/// its weight tiles through a ring buffer of its own in shared memory; on Hopper it fills the ring while the previous
/// kernel still runs. Apart from the norm, warps meet at a barrier only after a batch of panels, to add their slices in
/// order. Reading the weight is nearly all the work, so memory bandwidth is the limit.
template <class T, int kRows, bool kFusedNorm, int kBits>
__global__ void __launch_bounds__(kThreads, 2) streamed_linear_kernel(Params p) {
  using Stage = RingStage<kRows, kBits>;
  using Product = TileProduct<T, kRows, kBits>;
  ptx::require_mma<T>();
  ptx::release_successor();
  const Layout& layout = p.layout;
  // Up to four rows are always one group, and their count then stays a constant of the launch.
  const int rows = kRows <= 4 ? p.linear.rows : p.rows();
  const int ring_bytes = layout.stages * layout.stage_bytes;
  const ptx::SharedAddress ring = ptx::shared_base() + gpu::warp_index() * ring_bytes;
  const auto fill_ring = [&](auto& stream) {
#pragma unroll 1
    for (int stage = 0; stage < ring_bytes; stage += layout.stage_bytes) {
      stream.load_next(stage);
      ptx::commit_copies();
    }
  };

  const Share share(p.linear.weight);
  WeightStream<Stage> weights(p.linear.weight, share, ring);
  fill_ring(weights);
  const int row_bytes = p.linear.weight.columns * 2;
  InputStream<Stage, kRows> inputs(row_of(static_cast<const char*>(p.linear.input), p.first_row(), row_bytes), p.rows(),
                                   row_bytes, share, ring);
  const ptx::SharedAddress normed = ptx::shared_base() + layout.normed_rows + share.first_step * gpu::kTileRowBytes;
  const Product product(ring, kFusedNorm ? normed : ring + Stage::kWeightBytes, layout.input_stride, rows);

  // In each batch a thread finishes four columns of one row of one panel.
  const int own_panel = gpu::thread_index() / 4 / rows;
  const int own_row = p.first_row() + gpu::thread_index() / 4 % rows;
  const auto epilogue_for = [&](int batch) {
    const int panel = Share::panel(min(batch + own_panel, share.panels - 1));
    return Epilogue<T>(p.linear.output, panel * kPanel + gpu::thread_index() % 4 * 4);
  };
  Epilogue<T> epilogue = epilogue_for(0);
  float* const slices = reinterpret_cast<float*>(ptx::shared_memory() + layout.sums);
  const int slice_values = layout.batch_panels * rows * kPanel;

  if constexpr (kFusedNorm) {
    const RowNorm row_norm(p.norm, 0);
    ptx::await_predecessor();
    normalise_rows<T>(row_norm, p);
  } else {
    ptx::await_predecessor();
    fill_ring(inputs);
  }

  int stage = 0;
  for (int batch = 0;;) {
    const int panels = min(layout.batch_panels, share.panels - batch);
    typename Epilogue<T>::RowOperands operands{};
    if (own_panel < panels) operands = epilogue.load(own_row);
#pragma unroll 1
    for (int panel = 0; panel < panels; ++panel) {
      float4 sums[Product::kGroups] = {};
#pragma unroll 1
      for (int step = 0; step < share.steps; step += Stage::kSteps) {
        // A deeper ring gains before the first wait, so it is not worth another branch here.
        await_copies<kUsualStages>(layout.stages - 1);
        ptx::sync_warp();
        product.add_stage(stage, kFusedNorm ? step * gpu::kTileRowBytes : stage, share.steps - step, sums);
        ptx::sync_warp();
        weights.load_next(stage);
        if constexpr (!kFusedNorm) inputs.load_next(stage);
        ptx::commit_copies();
        stage = stage + layout.stage_bytes == ring_bytes ? 0 : stage + layout.stage_bytes;
      }
      share_sums(sums, rows, row_of(row_of(slices, gpu::warp_index(), slice_values), panel, rows * kPanel));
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

template <int kRows, bool kFusedNorm, int kBits>
void launch_rings(const gpu::Queue& queue, Format format, Params params) {
  using Stage = RingStage<kRows, kBits>;
  const PackedMatrix& weight = params.linear.weight;
  const int multiprocessors = queue.limits.multiprocessors;
  const int groups = divide_up(params.linear.rows, params.group_rows);

  // Two blocks on a multiprocessor read a large weight 7% faster. One with a deeper ring starts a small weight sooner.
  // A quantised weight takes more instructions for each byte, so it wants the second block sooner, and a deep ring in
  // both.
  constexpr std::int64_t kLargeWeight = kBits == 0 ? 30'000'000 : 10'000'000;
  const int sharing = weight.values() >= kLargeWeight || groups > 1 || !queue.overlap ? 2 : 1;
  const int panels = divide_up(weight.panels(), std::max(1, multiprocessors * sharing / groups));
  const int blocks = divide_up(weight.panels(), panels);

  // Half of the shared memory is left for a neighbour: the next kernel's block, or this kernel's second. A lull
  // is time to load more than that, and the kernels that cause it need little.
  const bool fills_lull = params.linear.follows_lull && queue.overlap && sharing == 1;
  const int budget = fills_lull ? queue.limits.shared_bytes * 68 / 100 : queue.limits.shared_bytes / 2 - 512;
  const int depth =
      fills_lull ? kMaxStages : kUsualStages / (kBits == 0 && blocks * groups > multiprocessors ? sharing : 1);
  const auto layout = [&](int stages) { return lay_out<Stage>(weight, params.group_rows, kFusedNorm, panels, stages); };
  int stages = std::min(depth, panels * divide_up(weight.steps(), kSlices * Stage::kSteps));
  while (stages > 1 && layout(stages).bytes > budget) --stages;

  params.layout = layout(stages);
  with_half_type(format, [&](auto type) {
    gpu::launch("mma::streamed_linear", streamed_linear_kernel<decltype(type), kRows, kFusedNorm, kBits>,
                {dim3(blocks, groups), kThreads, params.layout.bytes}, queue, params);
  });
}

}  // namespace

void streamed_linear(const gpu::Queue& queue, Format format, const LinearParams& params, const NormParams* input_norm) {
  const bool fused_norm = input_norm != nullptr;
  const bool has_idle_room = params.weight.panels() * divide_up(params.rows, 8) <= queue.limits.multiprocessors;
  const int rows = std::min(params.rows, has_idle_room ? 8 : kMaxStreamedRows);
  with_bits_or_none(params.weight.bits, [&](auto bits) {
    constexpr int kBits = decltype(bits)::value;
    const auto launch = fused_norm  ? launch_rings<kMaxFusedNormRows, true, kBits>
                        : rows <= 4 ? launch_rings<4, false, kBits>
                        : rows <= 8 ? launch_rings<8, false, kBits>
                                    : launch_rings<kMaxStreamedRows, false, kBits>;
    launch(queue, format, {params, fused_norm ? *input_norm : NormParams{}, {}, rows});
  });
}

}  // namespace unspool::cuda::mma
