// The matrix product of decoding: a few rows times a weight that is read once, so memory is the limit.
//
// A block takes whole panels of 16 output columns, and each of its eight warps takes one slice of K. A warp streams its
// tiles through a ring of its own in shared memory, which it fills before the previous kernel has ended. Warps meet
// only after a batch of panels, to add up their slices. All blocks run at once and have equal work, so they end
// together. With so few warps on a multiprocessor each instruction's latency counts, so addresses advance by addition
// alone. A small weight takes more rows in groups, each with blocks of its own.

#include <algorithm>

#include "backend/cuda/kernels/epilogue.cuh"
#include "backend/cuda/kernels/mma/kernels.h"
#include "backend/cuda/kernels/packed_matrix.cuh"
#include "backend/cuda/kernels/row_norm.cuh"
#include "unspool/gpu/runtime/launch.h"

namespace unspool::cuda::mma {
namespace {

constexpr int kThreads = kSlices * gpu::kWarpSize;
constexpr int kPanel = PackedMatrix::kPanelRows;
constexpr int kTileBytes = PackedMatrix::kTileValues * 2;
constexpr int kMaxStages = 6;
static_assert(kThreads == RowNorm::kThreads);

/// Shared memory holds the rings, then the slices' sums for a batch of panels, then what a fused norm needs.
struct Layout {
  int stages;
  /// A weight tile and, without a fused norm, the same step of each input row.
  int stage_bytes;
  /// One chunk more than a row, which spreads the rows over the banks.
  int input_stride;
  int batch_panels;
  int sums;
  int norm_scratch;
  int normed_rows;
  int bytes;
};

Layout lay_out(const PackedMatrix& weight, int rows, bool fused_norm, int panels, int stages) {
  constexpr int kMaxBatchRows = 16;
  Layout layout{};
  layout.stages = stages;
  layout.input_stride = (fused_norm ? weight.columns * 2 : gpu::kTileRowBytes) + gpu::kChunkBytes;
  layout.stage_bytes = kTileBytes + (fused_norm ? 0 : divide_up(rows * layout.input_stride, 128) * 128);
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

/// The instruction takes its count as a constant, so this searches for it.
template <int kLeast = 0, int kCounts = kMaxStages>
__device__ __forceinline__ void await_copies(int pending) {
  if constexpr (kCounts == 1) {
    ptx::await_copies<kLeast>();
  } else if (pending < kLeast + kCounts / 2) {
    await_copies<kLeast, kCounts / 2>(pending);
  } else {
    await_copies<kLeast + kCounts / 2, kCounts - kCounts / 2>(pending);
  }
}

/// A warp's share of the work: its slice of each of the block's panels, which lie a grid apart.
struct Share {
  __device__ explicit Share(const PackedMatrix& weight)
      : first_step(slice_start(gpu::warp_index(), weight.steps())),
        steps(slice_start(gpu::warp_index() + 1, weight.steps()) - first_step),
        panels(divide_up(weight.panels() - static_cast<int>(blockIdx.x), static_cast<int>(gridDim.x))) {}

  __device__ static int panel(int index) { return static_cast<int>(blockIdx.x + index * gridDim.x); }

  int first_step;
  int steps;
  int panels;
};

/// A lane's source for one tile after another: `kStepBytes` on within a slice, and `panel_bytes` on for each panel.
template <int kStepBytes>
class Source {
 public:
  __device__ Source(const char* first, std::int64_t panel_bytes, const Share& share)
      : next_(ptx::pinned(first)),
        gap_(panel_bytes - std::int64_t{share.steps} * kStepBytes),
        steps_(share.steps),
        left_in_slice_(share.steps),
        left_(share.steps * share.panels) {}

  __device__ bool done() const { return left_ == 0; }

  __device__ __forceinline__ const char* take() {
    const char* taken = next_;
    --left_;
    const bool last = --left_in_slice_ == 0;
    next_ = ptx::pinned(next_ + kStepBytes + (last ? gap_ : 0));
    if (last) left_in_slice_ = steps_;
    return taken;
  }

 private:
  const char* next_;
  std::int64_t gap_;
  int steps_;
  int left_in_slice_;
  int left_;
};

class WeightStream {
 public:
  __device__ WeightStream(const PackedMatrix& weight, const Share& share, ptx::SharedAddress ring)
      : source_(
            reinterpret_cast<const char*>(weight.tile<std::uint16_t>(Share::panel(0), share.first_step)) + own_offset(),
            std::int64_t{weight.steps()} * kTileBytes * gridDim.x, share),
        target_(ptx::pinned(ring + own_offset())) {}

  __device__ __forceinline__ void load_next(int stage_offset) {
    if (source_.done()) return;
    const char* from = source_.take();
    const ptx::SharedAddress to = target_ + stage_offset;
    constexpr int kWarpBytes = gpu::kWarpSize * gpu::kChunkBytes;
    ptx::StagedCopy copies[kTileBytes / kWarpBytes];
#pragma unroll
    for (int at = 0; at < kTileBytes; at += kWarpBytes) copies[at / kWarpBytes].start(to + at, from + at);
#pragma unroll
    for (int at = 0; at < kTileBytes; at += kWarpBytes) copies[at / kWarpBytes].finish(to + at);
  }

 private:
  __device__ static int own_offset() { return gpu::lane_index() * gpu::kChunkBytes; }

  Source<kTileBytes> source_;
  ptx::SharedAddress target_;
};

/// Copies four rows at a time, up to kRows.
template <int kRows>
class InputStream {
 public:
  __device__ InputStream(const Params& p, const Share& share, ptx::SharedAddress ring)
      : row_bytes_(p.linear.weight.columns * 2),
        rows_left_(p.rows() - own_row()),
        source_(row_of(row_of(static_cast<const char*>(p.linear.input), p.first_row() + own_row(), row_bytes_),
                       share.first_step, gpu::kTileRowBytes) +
                    own_offset(),
                0, share),
        target_(ptx::pinned(ring + kTileBytes + own_row() * kStride + own_offset())) {}

  __device__ __forceinline__ void load_next(int stage_offset) {
    if (source_.done()) return;
    const char* from = source_.take();
#pragma unroll
    for (int row = 0; row < kRows; row += gpu::kWarpSize / gpu::kChunksInRow) {
      if (row < rows_left_) ptx::copy_async(target_ + stage_offset + row * kStride, row_of(from, row, row_bytes_));
    }
  }

 private:
  static constexpr int kStride = gpu::kTileRowBytes + gpu::kChunkBytes;

  __device__ static int own_row() { return gpu::lane_index() / gpu::kChunksInRow; }
  __device__ static int own_offset() { return gpu::lane_index() % gpu::kChunksInRow * gpu::kChunkBytes; }

  int row_bytes_;
  int rows_left_;
  Source<gpu::kTileRowBytes> source_;
  ptx::SharedAddress target_;
};

/// Multiplies a warp's tiles by groups of eight rows. The weight is the 16-row operand, so sums are [column][row].
template <class T, int kGroups>
class TileProduct {
 public:
  __device__ TileProduct(ptx::SharedAddress ring, ptx::SharedAddress input, int input_stride, int rows)
      : weight_(gpu::OperandReader::for_a(ring)) {
    const int lane = gpu::lane_index();
#pragma unroll
    for (int group = 0; group < kGroups; ++group) {
      const int row = min(group * 8 + lane % 8, rows - 1);
      input_[group] = ptx::pinned(input + row * input_stride + lane / 8 * gpu::kChunkBytes);
    }
  }

  __device__ __forceinline__ void load(int weight_offset, int input_offset) {
#pragma unroll
    for (int quarter = 0; quarter < 4; ++quarter) weights_[quarter] = weight_.load(weight_offset, quarter);
#pragma unroll
    for (int group = 0; group < kGroups; ++group) {
      rows_[group][0] = ptx::load_matrices(input_[group] + input_offset);
      rows_[group][1] = ptx::load_matrices(input_[group] + input_offset + gpu::kTileRowBytes / 2);
    }
  }

  __device__ __forceinline__ void multiply(float4 (&sums)[kGroups]) const {
#pragma unroll
    for (int quarter = 0; quarter < 4; ++quarter) {
#pragma unroll
      for (int group = 0; group < kGroups; ++group) {
        const uint4 rows = rows_[group][quarter / 2];
        ptx::mma<T>(sums[group], weights_[quarter], quarter % 2 == 0 ? uint2{rows.x, rows.y} : uint2{rows.z, rows.w});
      }
    }
  }

 private:
  gpu::OperandReader weight_;
  ptx::SharedAddress input_[kGroups];
  uint4 weights_[4];
  uint4 rows_[kGroups][2];
};

/// Writes a warp's sums as [row][column].
template <int kGroups>
__device__ __forceinline__ void share_sums(const float4 (&sums)[kGroups], int rows, float* to) {
#pragma unroll
  for (int group = 0; group < kGroups; ++group) {
    const int row = group * 8 + gpu::lane_index() % 4 * 2;
    const int at = row * kPanel + gpu::lane_index() / 4;
    if (row < rows) {
      to[at] = sums[group].x;
      to[at + 8] = sums[group].z;
    }
    if (row + 1 < rows) {
      to[at + kPanel] = sums[group].y;
      to[at + kPanel + 8] = sums[group].w;
    }
  }
}

/// Block 0 also stores the rows, for any later stage that reads the norm.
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

template <class T, int kRows, bool kFusedNorm>
__global__ void __launch_bounds__(kThreads, 2) streamed_linear_kernel(Params p) {
  constexpr int kGroups = divide_up(kRows, 8);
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
  WeightStream weights(p.linear.weight, share, ring);
  fill_ring(weights);
  InputStream<kRows> inputs(p, share, ring);
  const ptx::SharedAddress normed = ptx::shared_base() + layout.normed_rows + share.first_step * gpu::kTileRowBytes;
  TileProduct<T, kGroups> product(ring, kFusedNorm ? normed : ring + kTileBytes, layout.input_stride, rows);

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
      float4 sums[kGroups] = {};
#pragma unroll 1
      for (int step = 0; step < share.steps; ++step) {
        await_copies(layout.stages - 1);
        ptx::sync_warp();
        product.load(stage, kFusedNorm ? step * gpu::kTileRowBytes : stage);
        product.multiply(sums);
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

}  // namespace

void streamed_linear(const gpu::Queue& queue, Format format, const LinearParams& params, const NormParams* input_norm) {
  const bool fused_norm = input_norm != nullptr;
  const int multiprocessors = queue.limits.multiprocessors;
  const bool has_idle_room = params.weight.panels() * divide_up(params.rows, 8) <= multiprocessors;
  const int rows = std::min(params.rows, has_idle_room ? 8 : kMaxStreamedRows);
  const int groups = divide_up(params.rows, rows);

  // Two blocks on a multiprocessor read a large weight 7% faster. One with a deeper ring starts a small weight sooner.
  constexpr std::int64_t kLargeWeight = 30'000'000;
  const int sharing = params.weight.values() >= kLargeWeight || groups > 1 || !queue.overlap ? 2 : 1;
  const int panels = divide_up(params.weight.panels(), std::max(1, multiprocessors * sharing / groups));
  const int blocks = divide_up(params.weight.panels(), panels);

  // Half of the shared memory is left for a neighbour: the next kernel's block, or this kernel's second.
  const int budget = queue.limits.shared_bytes / 2 - 512;
  const int depth = kMaxStages / (blocks * groups > multiprocessors ? sharing : 1);
  const auto layout = [&](int stages) { return lay_out(params.weight, rows, fused_norm, panels, stages); };
  int stages = std::min(depth, panels * divide_up(params.weight.steps(), kSlices));
  while (stages > 1 && layout(stages).bytes > budget) --stages;

  const Params all{params, fused_norm ? *input_norm : NormParams{}, layout(stages), rows};
  with_half_type(format, [&](auto type) {
    using T = decltype(type);
    const auto kernel = fused_norm  ? streamed_linear_kernel<T, kMaxFusedNormRows, true>
                        : rows <= 4 ? streamed_linear_kernel<T, 4, false>
                        : rows <= 8 ? streamed_linear_kernel<T, 8, false>
                                    : streamed_linear_kernel<T, kMaxStreamedRows, false>;
    gpu::launch("mma::streamed_linear", kernel, {dim3(blocks, groups), kThreads, all.layout.bytes}, queue, all);
  });
}

}  // namespace unspool::cuda::mma
