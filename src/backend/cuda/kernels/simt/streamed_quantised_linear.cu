// The product of decode for a quantised weight, without tensor cores.

#include "backend/cuda/kernels/quantised/floats.cuh"
#include "backend/cuda/kernels/quantised/format_lists.cuh"
#include "backend/cuda/kernels/simt/kernels.h"
#include "backend/cuda/kernels/simt/quantised_epilogue.cuh"
#include "unspool/gpu/ptx/occupancy.h"
#include "unspool/gpu/runtime/launch.h"
#include "unspool/gpu/warp/collectives.cuh"

namespace unspool::cuda::simt {
namespace {

constexpr int kQuantisedThreads = kSlices * gpu::kWarpSize;

/// A warp multiplies two tiles in a round, kPanels by kSteps, while those of the next round are in flight.
template <int kRowCount, int kPanelCount, int kBlockCount>
struct StreamShape {
  static constexpr int kRows = kRowCount;
  static constexpr int kPanels = kPanelCount;
  static constexpr int kSteps = 2 / kPanels;
  /// How many blocks a multiprocessor has registers for.
  static constexpr int kBlocks = kBlockCount;
  static constexpr int kColumns = kPanels * PackedMatrix::kPanelRows;

  using Inputs = float[kSteps][kRows][kPadding];
  /// [row][panel][upper or lower row of the tile].
  using Sums = float[kRows][kPanels][2];

  struct Shared {
    Inputs inputs[kSlices];
    float totals[kSlices][kRows][kColumns];
  };
};

/// Which lane's share of a quantised tile this lane takes. The permutation makes neighbouring lanes read the same
/// inputs, which shared memory serves at twice the rate.
__device__ __forceinline__ int played_lane() {
  const int lane = gpu::lane_index();
  return (lane & 24) | (lane & 1) << 2 | (lane >> 1 & 3);
}

/// A lane's share of a round's tiles. The four lanes with the same rows each take the scales of half a tile. Each
/// function takes the number of steps that are left in the slice.
template <class Shape, class Kind>
struct RoundCodes {
  /// `panel` is where the first panel starts.
  __device__ __forceinline__ void load(const PackedMatrix& weight, const TileLayout& layout, const char* panel,
                                       int step, int left) {
    const auto panel_of = [&](int tile) {
      return Shape::kPanels == 1 ? panel : row_of(panel, tile, weight.panel_bytes());
    };
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const int ahead = i % Shape::kSteps;
      if (ahead < left) tiles[i].template load<Kind>(panel_of(i) + (step + ahead) * layout.bytes, played_lane());
    }
    const int own_tile = played_lane() % 4 / 2;
    const int own_step = step + own_tile % Shape::kSteps;
    if (own_tile % Shape::kSteps >= left) return;
    const int tail = weight.steps() * layout.bytes + (own_step >> weight.tiles.block_shift) * layout.tail_bytes;
    scales.load(layout, panel_of(own_tile) + own_step * layout.bytes, panel_of(own_tile) + tail, played_lane(),
                played_lane() % 2);
  }

  __device__ __forceinline__ void multiply(const TileLayout& layout, const typename Shape::Inputs& inputs, int left,
                                           typename Shape::Sums& sums) const {
    const HalfScales<Kind> own(layout.format, scales, played_lane(), played_lane() % 2);
#pragma unroll
    for (int step = 0; step < Shape::kSteps; ++step) {
      if (step > 0 && step >= left) break;
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        float4 weights[2][2 * Shape::kPanels];
#pragma unroll
        for (int panel = 0; panel < Shape::kPanels; ++panel) {
          const int source = (gpu::lane_index() & 25) | (2 * (step + panel) + half) << 1;
          own.dequantise(tiles[step + panel], layout, half, source, [&](int quarter, float4 upper, float4 lower) {
            weights[quarter % 2][2 * panel] = upper;
            weights[quarter % 2][2 * panel + 1] = lower;
          });
        }
#pragma unroll
        for (int at = 0; at < 2 * Shape::kRows; ++at) {
          const int row = at % Shape::kRows;
          const float4 values = load4(&inputs[step][row][32 * half + at / Shape::kRows * 16 + played_lane() % 4 * 4]);
#pragma unroll
          for (int i = 0; i < 2 * Shape::kPanels; ++i) {
            sums[row][i / 2][i % 2] = add_dot(sums[row][i / 2][i % 2], weights[at / Shape::kRows][i], values);
          }
        }
      }
    }
  }

  LaneCodes tiles[2];
  ScaleBits scales;
};

/// Two values of each of a round's steps and rows, on their way to shared memory.
template <class Shape>
struct RoundInputs {
  __device__ __forceinline__ void load(const float* input, int stride, int rows, int left) {
#pragma unroll
    for (int step = 0; step < Shape::kSteps; ++step) {
      if (step >= left) break;
      const float* own = input;
#pragma unroll
      for (int row = 0; row < Shape::kRows; ++row) {
        pairs[step][row] = ptx::load_input(reinterpret_cast<const float2*>(row_of(own, step, kPadding)));
        // Past the edge the last row is repeated.
        if (row + 1 < rows) own += stride;
      }
    }
  }

  __device__ __forceinline__ void store(typename Shape::Inputs& inputs) const {
    const int lane = gpu::lane_index();
    const int place = lane / 8 * 16 + lane % 4 * 4 + lane / 4 % 2 * 2;
#pragma unroll
    for (int step = 0; step < Shape::kSteps; ++step) {
#pragma unroll
      for (int row = 0; row < Shape::kRows; ++row) {
        *reinterpret_cast<float2*>(&inputs[step][row][place]) = pairs[step][row];
      }
    }
  }

  float2 pairs[Shape::kSteps][Shape::kRows];
};

/// Adds up the four lanes of each output, and then the slices in order.
template <class Shape>
__device__ __forceinline__ void finish_slices(const QuantisedParams& p, const typename Shape::Sums& sums, int first_row,
                                              int first_column) {
  auto& totals = reinterpret_cast<typename Shape::Shared*>(ptx::shared_memory())->totals;
#pragma unroll
  for (int row = 0; row < Shape::kRows; ++row) {
#pragma unroll
    for (int i = 0; i < 2 * Shape::kPanels; ++i) {
      float sum = sums[row][i / 2][i % 2];
      sum += __uint_as_float(ptx::shuffle_xor(__float_as_uint(sum), 2));
      sum += __uint_as_float(ptx::shuffle_xor(__float_as_uint(sum), 4));
      if (played_lane() % 4 == 0) totals[gpu::warp_index()][row][8 * i + played_lane() / 4] = sum * kShrunk;
    }
  }
  __syncthreads();

  const int row = gpu::thread_index() / (Shape::kColumns / 4);
  const int column = gpu::thread_index() % (Shape::kColumns / 4) * 4;
  if (row >= min(Shape::kRows, p.rows - first_row)) return;
  float4 total{};
#pragma unroll
  for (const auto& slice : totals) total = total + load4(&slice[row][column]);
  with_epilogue(p, first_column + column,
                [&](const auto& epilogue) { epilogue.store(first_row + row, total, epilogue.load(first_row + row)); });
}

/// On older cards the kernel for every format needs a few more registers.
template <class Shape, class Formats>
constexpr int kBlocks = std::max(1, Shape::kBlocks - (ptx::kBeforeVolta && Formats::kLoops > 1 ? 1 : 0));

/// Split-K GEMV in fp32 for a quantised weight and up to eight rows a block: input * weight^T and its epilogue.
///
/// A block takes one or two panels of 16 output columns, and each of its eight warps one slice of K. Codes go straight
/// from memory to registers, where a permutation and a multiply-add dequantise each exactly. Inputs pass through the
/// warp's own shared memory, between warp barriers, which puts the four that a lane needs side by side. After one block
/// barrier the slices are added in order. Memory bandwidth is the limit for a row or two, and multiply-adds for more.
template <class Shape, class Formats>
__global__ void __launch_bounds__(kQuantisedThreads, (kBlocks<Shape, Formats>))
    streamed_quantised_kernel(QuantisedParams p) {
  ptx::release_successor();
  const auto groups = static_cast<unsigned>(divide_up(p.rows, Shape::kRows));
  const int first_row = static_cast<int>(blockIdx.x % groups) * Shape::kRows;
  const int first_panel = static_cast<int>(blockIdx.x / groups) * Shape::kPanels;
  const int rows = p.rows - first_row;
  const int first_step = slice_start(gpu::warp_index(), p.weight.steps());
  const int end_step = slice_start(gpu::warp_index() + 1, p.weight.steps());
  const char* panel = ptx::pinned<char>(p.weight.quantised_tile(first_panel, 0));
  const float* input = row_of(static_cast<const float*>(p.input), first_row, p.weight.columns);
  input = row_of(input, first_step, kPadding) + 2 * gpu::lane_index();
  auto& inputs = reinterpret_cast<typename Shape::Shared*>(ptx::shared_memory())->inputs[gpu::warp_index()];
  typename Shape::Sums sums = {};

  Formats::template with_loop<false>(p.weight.tiles, [&](auto kind, const TileLayout& layout) {
    using Codes = RoundCodes<Shape, decltype(kind)>;
    Codes next_codes{};
    next_codes.load(p.weight, layout, panel, first_step, end_step - first_step);
    ptx::await_predecessor();
    RoundInputs<Shape> next_inputs{};
    next_inputs.load(input, p.weight.columns, rows, end_step - first_step);
#pragma unroll 1
    for (int step = first_step; step < end_step; step += Shape::kSteps) {
      const int left = end_step - step;
      const Codes codes = next_codes;
      next_inputs.store(inputs);
      input = row_of(input, Shape::kSteps, kPadding);
      next_codes.load(p.weight, layout, panel, step + Shape::kSteps, left - Shape::kSteps);
      next_inputs.load(input, p.weight.columns, rows, left - Shape::kSteps);
      ptx::sync_warp();
      codes.multiply(layout, inputs, left, sums);
      ptx::sync_warp();
    }
  });
  finish_slices<Shape>(p, sums, first_row, first_panel * PackedMatrix::kPanelRows);
}

template <class Shape, class Formats = EveryFormat>
void launch_streamed(const gpu::Queue& queue, const QuantisedParams& params) {
  const dim3 blocks(params.weight.rows / Shape::kColumns * divide_up(params.rows, Shape::kRows));
  gpu::launch("simt::streamed_quantised_linear", streamed_quantised_kernel<Shape, Formats>,
              {blocks, kQuantisedThreads, sizeof(typename Shape::Shared)}, queue, params);
}

}  // namespace

void streamed_quantised_linear(const gpu::Queue& queue, Format format, const LinearParams& params) {
  const QuantisedParams quantised{params, format};
  // More rows have so many multiply-adds that the rest hardly counts.
  if (params.rows == 1) {
    return with_common_formats({{params.weight}}, [&](auto formats) {
      launch_streamed<StreamShape<1, 1, 3>, decltype(formats)>(queue, quantised);
    });
  }
  if (params.rows <= 4) return launch_streamed<StreamShape<4, 1, 2>>(queue, quantised);
  // With a second panel each input that is read serves four products.
  launch_streamed<StreamShape<8, 2, 1>>(queue, quantised);
}

}  // namespace unspool::cuda::simt
