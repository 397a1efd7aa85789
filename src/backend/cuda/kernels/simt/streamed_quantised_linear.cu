// The product of decode for a quantised weight, without tensor cores.

#include "backend/cuda/kernels/quantised_tile.cuh"
#include "backend/cuda/kernels/simt/kernels.h"
#include "backend/cuda/kernels/simt/quantised_epilogue.cuh"
#include "unspool/gpu/runtime/launch.h"
#include "unspool/gpu/warp/collectives.cuh"

namespace unspool::cuda::simt {
namespace {

constexpr int kQuantisedThreads = kSlices * gpu::kWarpSize;
constexpr int kQuarters = 4;

/// A warp multiplies kPanels by kSteps tiles in a round, while those of the next round are in flight.
template <int kCodeBits, int kRowCount, int kPanelCount, int kStepCount, int kBlockCount>
struct StreamShape {
  static constexpr int kBits = kCodeBits;
  static constexpr int kRows = kRowCount;
  static constexpr int kPanels = kPanelCount;
  static constexpr int kSteps = kStepCount;
  /// How many blocks a multiprocessor has registers for.
  static constexpr int kBlocks = kBlockCount;
  static constexpr int kColumns = kPanels * PackedMatrix::kPanelRows;
  static constexpr int kTileBytes = PackedMatrix::quantised_tile_bytes(kBits);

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

/// The bits of a "carrier": the power of two in whose mantissa bit `place` is worth 1. ORing a code in at that place
/// adds it to the float, so no conversion from integers is needed.
__device__ constexpr std::uint32_t carrier(int place) { return (127U + 23 - place) << 23; }

/// code * scale from a stored code in its carrier. It is exact, since a scale has only six significant bits.
template <int kBits>
__device__ __forceinline__ float weight_of(std::uint32_t carried, int place, float scale) {
  const auto excess = static_cast<float>((1 << (23 - place)) + (1 << (kBits - 1)));
  return fmaf(__uint_as_float(carried), scale, -excess * scale);
}

/// A lane's four weights of a quarter, in the order of K. `lower` picks the second of its rows.
template <int kBits>
__device__ __forceinline__ float4 weights_of(const LaneCodes<kBits>& codes, int quarter, int lower) {
  const float2 scales = ptx::unpack<gpu::BF16>(codes.scale_pair(quarter));
  const float scale = lower == 0 ? scales.x : scales.y;
  const auto at = [&](std::uint32_t word, int place) {
    return weight_of<kBits>(ptx::mask_or(word, ((1U << kBits) - 1) << place, carrier(place)), place, scale);
  };
  if constexpr (kBits == 4) {
    // With its halves swapped too, a word has every code at a place that a carrier can take.
    const std::uint32_t word = codes.word(codes.first, quarter);
    const std::uint32_t swapped = __byte_perm(word, 0, 0x1032);
    if (lower == 0) return {at(swapped, 16), at(word, 16), at(word, 8), at(swapped, 8)};
    return {at(word, 4), at(swapped, 4), at(word, 12), at(swapped, 12)};
  } else if constexpr (kBits == 6) {
    const std::uint32_t first = codes.template pair<1>(quarter, lower);
    const std::uint32_t second = codes.template pair<1>(quarter, 2 + lower);
    return {at(first, 1), at(first, 17), at(second, 1), at(second, 17)};
  } else {
    const auto byte = [&](int pair, int half) {
      const std::uint32_t word = codes.byte_word(quarter, pair);
      return weight_of<kBits>(__byte_perm(word, carrier(0), 0x7650 + 2 * half + lower), 0, scale);
    };
    return {byte(0, 0), byte(0, 1), byte(2, 0), byte(2, 1)};
  }
}

/// A lane's share of a round's tiles. Each function takes the number of steps that are left in the slice.
template <class Shape>
struct RoundCodes {
  __device__ __forceinline__ void load(const char* tile, int panel_bytes, int left) {
#pragma unroll
    for (int step = 0; step < Shape::kSteps; ++step) {
      if (step >= left) break;
#pragma unroll
      for (int panel = 0; panel < Shape::kPanels; ++panel) {
        tiles[step][panel] =
            LaneCodes<Shape::kBits>::of(row_of(tile, panel, panel_bytes) + step * Shape::kTileBytes, played_lane());
      }
    }
  }

  __device__ __forceinline__ void multiply(const typename Shape::Inputs& inputs, int left,
                                           typename Shape::Sums& sums) const {
#pragma unroll
    for (int step = 0; step < Shape::kSteps; ++step) {
      if (step > 0 && step >= left) break;
#pragma unroll
      for (int quarter = 0; quarter < kQuarters; ++quarter) {
        float4 weights[2 * Shape::kPanels];
#pragma unroll
        for (int i = 0; i < 2 * Shape::kPanels; ++i) weights[i] = weights_of(tiles[step][i / 2], quarter, i % 2);
#pragma unroll
        for (int row = 0; row < Shape::kRows; ++row) {
          const float4 values = load4(&inputs[step][row][16 * quarter + played_lane() % 4 * 4]);
#pragma unroll
          for (int i = 0; i < 2 * Shape::kPanels; ++i) {
            sums[row][i / 2][i % 2] = add_dot(sums[row][i / 2][i % 2], weights[i], values);
          }
        }
      }
    }
  }

  LaneCodes<Shape::kBits> tiles[Shape::kSteps][Shape::kPanels];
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
      if (played_lane() % 4 == 0) totals[gpu::warp_index()][row][8 * i + played_lane() / 4] = sum;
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

/// Split-K GEMV in fp32 for a quantised weight and up to eight rows a block: input * weight^T and its epilogue.
///
/// A block takes one or two panels of 16 output columns, and each of its eight warps one slice of K. Codes go straight
/// from memory to registers, where a mask and a multiply-add dequantise each exactly. Inputs pass through the warp's
/// own shared memory, between warp barriers, which puts the four that a lane needs side by side. After one block
/// barrier the slices are added in order. Memory bandwidth is the limit for a row or two, and multiply-adds for more.
template <class Shape>
__global__ void __launch_bounds__(kQuantisedThreads, Shape::kBlocks) streamed_quantised_kernel(QuantisedParams p) {
  ptx::release_successor();
  const auto groups = static_cast<unsigned>(divide_up(p.rows, Shape::kRows));
  const int first_row = static_cast<int>(blockIdx.x % groups) * Shape::kRows;
  const int first_panel = static_cast<int>(blockIdx.x / groups) * Shape::kPanels;
  const int rows = p.rows - first_row;
  const int first_step = slice_start(gpu::warp_index(), p.weight.steps());
  int left = slice_start(gpu::warp_index() + 1, p.weight.steps()) - first_step;

  const char* tile = p.weight.quantised_tile(first_panel, first_step);
  const int panel_bytes = p.weight.steps() * Shape::kTileBytes;
  RoundCodes<Shape> next_codes{};
  next_codes.load(tile, panel_bytes, left);
  const float* input = row_of(static_cast<const float*>(p.input), first_row, p.weight.columns);
  input = row_of(input, first_step, kPadding) + 2 * gpu::lane_index();
  ptx::await_predecessor();
  RoundInputs<Shape> next_inputs{};
  next_inputs.load(input, p.weight.columns, rows, left);

  auto& inputs = reinterpret_cast<typename Shape::Shared*>(ptx::shared_memory())->inputs[gpu::warp_index()];
  typename Shape::Sums sums = {};
#pragma unroll 1
  for (; left > 0; left -= Shape::kSteps) {
    const RoundCodes<Shape> codes = next_codes;
    next_inputs.store(inputs);
    tile = row_of(tile, Shape::kSteps, Shape::kTileBytes);
    input = row_of(input, Shape::kSteps, kPadding);
    next_codes.load(tile, panel_bytes, left - Shape::kSteps);
    next_inputs.load(input, p.weight.columns, rows, left - Shape::kSteps);
    ptx::sync_warp();
    codes.multiply(inputs, left, sums);
    ptx::sync_warp();
  }
  finish_slices<Shape>(p, sums, first_row, first_panel * PackedMatrix::kPanelRows);
}

template <class Shape>
void launch_streamed(const gpu::Queue& queue, const QuantisedParams& params) {
  const dim3 blocks(params.weight.rows / Shape::kColumns * divide_up(params.rows, Shape::kRows));
  gpu::launch("simt::streamed_quantised_linear", streamed_quantised_kernel<Shape>,
              {blocks, kQuantisedThreads, sizeof(typename Shape::Shared)}, queue, params);
}

}  // namespace

void streamed_quantised_linear(const gpu::Queue& queue, Format format, const LinearParams& params) {
  const QuantisedParams quantised{params, format};
  with_bits(params.weight.bits, [&](auto bits) {
    constexpr int kBits = decltype(bits)::value;
    if (params.rows == 1) return launch_streamed<StreamShape<kBits, 1, 1, 2, 3>>(queue, quantised);
    if (params.rows <= 4) return launch_streamed<StreamShape<kBits, 4, 1, 2, 2>>(queue, quantised);
    // With a second panel each input that is read serves four products.
    launch_streamed<StreamShape<kBits, 8, 2, 1, 1>>(queue, quantised);
  });
}

}  // namespace unspool::cuda::simt
