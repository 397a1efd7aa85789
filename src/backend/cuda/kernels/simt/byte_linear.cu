// The int8 GEMM of prefill, in two kernels: one quantises the inputs, and the other multiplies them by the weight's
// codes with dp4a. The sums are exact within a group of 32 along K, and groups are added in order, so the tile's shape
// does not change the bits.

#include "backend/cuda/kernels/simt/byte_linear.h"

#include "backend/cuda/kernels/quantised/codes.cuh"
#include "backend/cuda/kernels/quantised/format_lists.cuh"
#include "backend/cuda/kernels/quantised/scales.cuh"
#include "backend/cuda/kernels/simt/byte_inputs.cuh"
#include "backend/cuda/kernels/simt/quantised_epilogue.cuh"
#include "unspool/gpu/runtime/launch.h"

namespace unspool::cuda::simt {
namespace {

constexpr int kByteThreads = 128;
constexpr int kRoundedRows = kByteThreads / 4;
constexpr int kGroupsInStep = kPadding / kByteGroup;
constexpr int kPartsInStep = kPadding / kPartBytes;

/// Quantises the fp32 inputs to int8, with a scale for each group of 32 values of a row, in the layout of ByteInputs.
///
/// A block takes one group of each of 32 rows, with four lanes for a row. Those lanes find the largest magnitude by
/// shuffles, so there is no barrier. It makes one pass over the input, so memory bandwidth is the limit.
__global__ void __launch_bounds__(kByteThreads) round_inputs_kernel(LinearParams p) {
  ptx::release_successor();
  const auto groups = static_cast<unsigned>(p.weight.columns / kByteGroup);
  const int row = static_cast<int>(blockIdx.x / groups) * kRoundedRows + gpu::thread_index() / 4;
  ptx::await_predecessor();
  round_to_bytes(p, min(row, p.rows - 1), static_cast<int>(blockIdx.x % groups), row < p.rows);
}

/// A thread makes four columns of kRowsEach rows, which come in fours.
template <int kColumnCount, int kRowsOfThread, int kBlockCount>
struct ByteShape {
  static constexpr int kColumns = kColumnCount;
  static constexpr int kRowsEach = kRowsOfThread;
  /// How many blocks a multiprocessor has registers for.
  static constexpr int kBlocks = kBlockCount;
  static constexpr int kAcross = kColumns / 4;
  static constexpr int kDown = kByteThreads / kAcross;
  static constexpr int kRows = kDown * kRowsEach;

  // Lanes share their columns with one neighbour and their rows with another, which doubles the rate of both reads.
  __device__ static int across() { return static_cast<int>(threadIdx.x / 2 % kAcross); }
  __device__ static int down() { return static_cast<int>(threadIdx.x / (2 * kAcross) * 2 + threadIdx.x % 2); }
  __device__ static int row(int i) { return (i / 4 * kDown + down()) * 4 + i % 4; }
};

/// What a group of 32 weights has beside its scale: nothing, an offset, or another scale for its second quarter.
enum class Second { kNothing, kOffset, kScale };

/// One step along K.
template <class Shape>
struct ByteStage {
  uint4 inputs[kPartsInStep][Shape::kRows];
  /// [part][column % 4][column / 4], and a spare place that spreads the stores over the banks.
  uint4 weights[kPartsInStep][4][Shape::kAcross + 1];
  float input_scales[kGroupsInStep][Shape::kRows];
  float input_sums[kGroupsInStep][Shape::kRows];
  float weight_scales[kGroupsInStep][Shape::kColumns];
  float weight_seconds[kGroupsInStep][Shape::kColumns];
};

/// Moves a step's weight tiles through registers to shared memory, as signed bytes around their centre. A warp takes
/// one or two panels.
template <Second kSecond, class Shape, class Formats>
class WeightCarrier {
 public:
  /// Past the edge the last panels are repeated.
  __device__ WeightCarrier(const PackedMatrix& weight, int first_column)
      : weight_(weight),
        first_panel_(min(first_column / PackedMatrix::kPanelRows + panel(0), weight.panels() - kPanels)) {}

  __device__ __forceinline__ void load(int step) {
    const int lane = gpu::lane_index();
    const int stride = weight_.panel_bytes();
    with_own_kind([&](auto kind, const TileLayout& layout) {
      const char* first = row_of(weight_.quantised_tile(first_panel_, 0), step, layout.bytes);
      const char* tail = weight_.tail(first_panel_, step);
#pragma unroll
      for (int i = 0; i < kPanels; ++i) {
        codes_[i].template load<decltype(kind)>(row_of(first, i, stride), lane);
        scales_[i].load(layout, row_of(first, i, stride), row_of(tail, i, stride), lane, lane % 2);
      }
    });
  }

  __device__ __forceinline__ void store(ByteStage<Shape>& stage) const {
    with_own_kind([&](auto kind, const TileLayout& /*layout*/) {
      store_codes<decltype(kind)>(stage);
      store_scales<decltype(kind)>(stage);
    });
  }

 private:
  static constexpr int kWarps = kByteThreads / gpu::kWarpSize;
  static constexpr int kPanels = Shape::kColumns / PackedMatrix::kPanelRows / kWarps;

  __device__ static int panel(int i) { return gpu::warp_index() * kPanels + i; }

  /// It leaves out the kinds that never come to this kernel.
  template <class Function>
  __device__ __forceinline__ void with_own_kind(const Function& function) const {
    Formats::template with_loop<false>(weight_.tiles, [&](auto kind, const TileLayout& layout) {
      using Own = decltype(kind);
      constexpr bool kSuits =
          kSecond == Second::kOffset ? Own::kHasOffsets : kSecond == Second::kNothing || Own::kGroupsInHalf == 2;
      if constexpr (kSuits && Own::kKind != CodeKind::kE4M3 && Own::kKind != CodeKind::kInt2) function(kind, layout);
    });
  }

  template <class Kind>
  __device__ __forceinline__ void store_codes(ByteStage<Shape>& stage) const {
    const int share = gpu::lane_index() % 4;
    const int row = gpu::lane_index() / 4;
#pragma unroll
    for (int i = 0; i < kPanels; ++i) {
      const auto signed_bytes = [&](int slot) {
        // Nibbles come 16 times too large.
        if constexpr (Kind::kKind == CodeKind::kInt4) {
          return (codes_[i].words[slot / 2] ^ 0x88 * kEachByte) << 4 * (1 - slot % 2) & 0xf0 * kEachByte;
        }
        return (codes_[i].template bytes<Kind>(slot, weight_.tiles) + (128 - Kind::kCentre) * kEachByte) ^
               128 * kEachByte;
      };
#pragma unroll
      for (int group = 0; group < kGroupsInStep; ++group) {
        uint4* line = stage.weights[2 * group + share / 2][row % 4];
#pragma unroll
        for (int lower = 0; lower < 2; ++lower) {
          reinterpret_cast<uint2*>(&line[4 * panel(i) + 2 * lower + row / 4])[share % 2] = {
              signed_bytes(4 * group + lower), signed_bytes(4 * group + 2 + lower)};
        }
      }
    }
  }

  /// Of the four lanes with the same two rows, each stores one row's group.
  template <class Kind>
  __device__ __forceinline__ void store_scales(ByteStage<Shape>& stage) const {
    const int lane = gpu::lane_index();
    const int group = lane % 2;
    const int lower = lane % 4 / 2;
    const auto own = [&](float2 both) { return lower == 0 ? both.x : both.y; };
    // With 22 bits, a scale times kIntegerCarrier is exact.
    const auto shortened = [](float scale) {
      return __uint_as_float(__float_as_uint(scale) & ~3U) * (Kind::kKind == CodeKind::kInt4 ? 1.0F / 16 : 1);
    };
    with_format_of<Kind>(weight_.tiles.format, [&](auto format) {
      constexpr quant::FormatId kId = decltype(format)::value;
#pragma unroll
      for (int i = 0; i < kPanels; ++i) {
        const int column = PackedMatrix::kPanelRows * panel(i) + 8 * lower + lane / 4;
        const GroupScale first = scales_[i].template decode_for_bytes<kId>(lane, group, 0);
        stage.weight_scales[group][column] = shortened(own(first.scale));
        if constexpr (kSecond == Second::kOffset) {
          stage.weight_seconds[group][column] = fmaf(own(first.scale), Kind::kCentre, -own(first.offset));
        } else if constexpr (kSecond == Second::kScale) {
          stage.weight_seconds[group][column] =
              shortened(own(scales_[i].template decode_for_bytes<kId>(lane, group, 1).scale));
        }
      }
    });
  }

  const PackedMatrix& weight_;
  int first_panel_;
  LaneCodes codes_[kPanels] = {};
  ScaleBits scales_[kPanels];
};

/// Moves a step's inputs through registers to shared memory. A thread takes some parts of one row, and the scale of the
/// first.
template <class Shape>
class InputCarrier {
 public:
  __device__ InputCarrier(const LinearParams& p, int first_row) : rows_(p.rows) {
    const ByteInputs bytes(p);
    // Past the edge the last row is repeated.
    const int source = min(first_row + row(), p.rows - 1);
    next_parts_ = row_of(bytes.parts, first_part(), rows_) + source;
    next_scale_ = row_of(bytes.scales, first_part() / 2, rows_) + source;
  }

  __device__ __forceinline__ void load() {
#pragma unroll
    for (int i = 0; i < kParts; ++i) parts_[i] = ptx::load_input(row_of(next_parts_, i, rows_));
    scale_ = ptx::load_input(next_scale_);
    next_parts_ = row_of(next_parts_, kPartsInStep, rows_);
    next_scale_ = row_of(next_scale_, kGroupsInStep, rows_);
  }

  __device__ __forceinline__ void store(ByteStage<Shape>& stage) const {
#pragma unroll
    for (int i = 0; i < kParts; ++i) stage.inputs[first_part() + i][row()] = parts_[i];
    if (first_part() % 2 != 0) return;
    stage.input_scales[first_part() / 2][row()] = scale_.x;
    stage.input_sums[first_part() / 2][row()] = scale_.y;
  }

 private:
  static constexpr int kParts = kPartsInStep * Shape::kRows / kByteThreads;
  static_assert(kParts == 1 || kParts == 2);

  __device__ static int row() { return static_cast<int>(threadIdx.x % Shape::kRows); }
  __device__ static int first_part() { return static_cast<int>(threadIdx.x / Shape::kRows * kParts); }

  int rows_;
  const uint4* next_parts_;
  const float2* next_scale_;
  uint4 parts_[kParts];
  float2 scale_;
};

/// Adds the products of a group's first quarter for 0, or its second for 1.
__device__ __forceinline__ int add_quarter(int sum, const uint4 (&a)[2], const uint4 (&b)[2], int quarter) {
#pragma unroll
  for (int part = 0; part < 2; ++part) {
    sum = quarter == 0 ? ptx::dot_bytes(a[part].z, b[part].z, ptx::dot_bytes(a[part].x, b[part].x, sum))
                       : ptx::dot_bytes(a[part].w, b[part].w, ptx::dot_bytes(a[part].y, b[part].y, sum));
  }
  return sum;
}

template <Second kSecond, class Shape>
__device__ __forceinline__ void multiply_group(const ByteStage<Shape>& stage, int group,
                                               float4 (&sums)[Shape::kRowsEach]) {
  uint4 weights[4][2];
#pragma unroll
  for (int i = 0; i < 8; ++i) weights[i % 4][i / 4] = stage.weights[2 * group + i / 4][i % 4][Shape::across()];
  const float4 scales = load4(&stage.weight_scales[group][4 * Shape::across()]);
  const float4 seconds =
      kSecond == Second::kNothing ? float4{} : load4(&stage.weight_seconds[group][4 * Shape::across()]);
#pragma unroll
  for (int first = 0; first < Shape::kRowsEach; first += 4) {
    const float4 loaded = load4(&stage.input_scales[group][Shape::row(first)]);
    const float input_scales[] = {loaded.x, loaded.y, loaded.z, loaded.w};
    const float4 added = kSecond == Second::kOffset ? load4(&stage.input_sums[group][Shape::row(first)]) : float4{};
    [[maybe_unused]] const float input_sums[] = {added.x, added.y, added.z, added.w};
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const uint4 inputs[] = {stage.inputs[2 * group][Shape::row(first + i)],
                              stage.inputs[2 * group + 1][Shape::row(first + i)]};
      float4& sum = sums[first + i];
      const auto add_quarters = [&](int from, int to, float4 by) {
        // A sum that starts from the carrier's bits is a float already.
        const auto product = [&](int column, float scale) {
          int dot = add_quarter(__float_as_int(kIntegerCarrier), inputs, weights[column], from);
          if (to != from) dot = add_quarter(dot, inputs, weights[column], to);
          return fmaf(__int_as_float(dot), scale, scale * -kIntegerCarrier);
        };
        sum =
            add_scaled(sum, {product(0, by.x), product(1, by.y), product(2, by.z), product(3, by.w)}, input_scales[i]);
      };
      add_quarters(0, kSecond == Second::kScale ? 0 : 1, scales);
      if constexpr (kSecond == Second::kScale) add_quarters(1, 1, seconds);
      if constexpr (kSecond == Second::kOffset) sum = add_scaled(sum, seconds, input_sums[i]);
    }
  }
}

/// The sums pass through the thread's own part of shared memory, four rows at a time, so that a loop can visit them.
template <class Shape>
__device__ __forceinline__ void finish_tile(const QuantisedParams& p, const float4 (&sums)[Shape::kRowsEach],
                                            int first_row, int column) {
  auto& staged = *reinterpret_cast<float4(*)[4][kByteThreads]>(ptx::shared_memory());
  static_assert(sizeof staged <= 2 * sizeof(ByteStage<Shape>));
#pragma unroll 1
  for (int first = 0; first < Shape::kRowsEach; first += 4) {
#pragma unroll
    for (int i = 0; i < Shape::kRowsEach; ++i) {
      if (i - i % 4 == first) staged[i % 4][gpu::thread_index()] = sums[i];
    }
    const int row = first_row + Shape::row(first);
    with_epilogue(p, column, [&](const auto& epilogue) {
#pragma unroll 1
      for (int i = 0; i < min(4, p.rows - row); ++i) {
        epilogue.store(row + i, staged[i][gpu::thread_index()], epilogue.load(row + i));
      }
    });
  }
}

/// GEMM in int8 for a quantised weight: quantised input * weight^T and its epilogue.
///
/// A block makes one tile of the output, and a thread four columns of Shape::kRowsEach rows. Steps of 64 along K pass
/// through a double buffer in shared memory, with one barrier a step, and each code becomes a byte on its way there. A
/// thread holds one group of its columns' weights in registers and runs its rows past them. The instruction rate is the
/// limit: 32 products of an output take eight dp4a, and two multiply-adds scale their sum and add it.
template <Second kSecond, class Shape, class Formats>
__global__ void __launch_bounds__(kByteThreads, Shape::kBlocks) byte_linear_kernel(QuantisedParams p) {
  // Code for older cards never runs this kernel, so the compiler may drop its body there.
  if (ptx::code_capability() < kByteCapability) return;
  ptx::release_successor();
  // Neighbouring blocks read the same weights, which then come from memory once and from the L2 cache after that.
  const auto row_tiles = static_cast<unsigned>(divide_up(p.rows, Shape::kRows));
  const int first_row = static_cast<int>(blockIdx.x % row_tiles) * Shape::kRows;
  const int first_column = static_cast<int>(blockIdx.x / row_tiles) * Shape::kColumns;
  WeightCarrier<kSecond, Shape, Formats> weights(p.weight, first_column);
  InputCarrier<Shape> inputs(p, first_row);
  weights.load(0);
  ptx::await_predecessor();
  inputs.load();

  auto* stages = reinterpret_cast<ByteStage<Shape>*>(ptx::shared_memory());
  float4 sums[Shape::kRowsEach] = {};
#pragma unroll 1
  for (int left = p.weight.steps(); left > 0; --left) {
    ByteStage<Shape>& stage = stages[left & 1];
    weights.store(stage);
    inputs.store(stage);
    __syncthreads();
    if (left > 1) {
      weights.load(p.weight.steps() - left + 1);
      inputs.load();
    }
    // In a large tile that is unrolled, the assembler moves those loads behind all the arithmetic.
#pragma unroll(Shape::kRowsEach > 4 ? 1 : kGroupsInStep)
    for (int group = 0; group < kGroupsInStep; ++group) multiply_group<kSecond>(stage, group, sums);
  }
  __syncthreads();
  const int column = first_column + 4 * Shape::across();
  if (column < p.weight.rows) finish_tile<Shape>(p, sums, first_row, column);
}

template <class Shape>
int tile_count(const LinearParams& params) {
  return divide_up(params.rows, Shape::kRows) * divide_up(params.weight.rows, Shape::kColumns);
}

/// How many outputs the busiest multiprocessor makes.
template <class Shape>
std::int64_t busiest_load(const gpu::Queue& queue, const LinearParams& params) {
  return std::int64_t{divide_up(tile_count<Shape>(params), queue.limits.multiprocessors)} * Shape::kRows *
         Shape::kColumns;
}

constexpr Second second_of(const TileLayout& layout) {
  return layout.offsets != 0 ? Second::kOffset : layout.groups_in_unit == 2 ? Second::kScale : Second::kNothing;
}

using Kernel = void (*)(QuantisedParams);

/// Those of kCommon get kernels of their own.
template <class Shape, quant::FormatId... kCommon>
void launch_tiles(const gpu::Queue& queue, const QuantisedParams& params) {
  const TileLayout& layout = params.weight.tiles;
  const Second second = second_of(layout);
  Kernel kernel = second == Second::kOffset  ? byte_linear_kernel<Second::kOffset, Shape, EveryFormat>
                  : second == Second::kScale ? byte_linear_kernel<Second::kScale, Shape, EveryFormat>
                                             : byte_linear_kernel<Second::kNothing, Shape, EveryFormat>;
  ((kernel = layout.format == kCommon ? byte_linear_kernel<second_of(TileLayout({kCommon})), Shape, FormatList<kCommon>>
                                      : kernel),
   ...);
  gpu::launch("simt::byte_linear", kernel,
              {dim3(tile_count<Shape>(params)), kByteThreads, 2 * sizeof(ByteStage<Shape>)}, queue, params);
}

}  // namespace

std::size_t byte_scratch_bytes(const PackedMatrix& weight, int rows) { return ByteInputs::bytes(rows, weight.columns); }

void byte_linear(const gpu::Queue& queue, Format format, const LinearParams& params) {
  const dim3 blocks(divide_up(params.rows, kRoundedRows) * (params.weight.columns / kByteGroup));
  gpu::launch("simt::round_inputs", round_inputs_kernel, {blocks, kByteThreads}, queue, params);

  using Large = ByteShape<128, 16, 2>;
  using Small = ByteShape<64, 4, 3>;
  // A small tile runs at about five sixths of the speed where the count of instructions is the limit.
  const bool large = 5 * busiest_load<Large>(queue, params) <= 6 * busiest_load<Small>(queue, params);
  if (!large) return launch_tiles<Small>(queue, {params, format});
  using Id = quant::FormatId;
  launch_tiles<Large, Id::kInt4, Id::kInt8, Id::kQ40, Id::kQ80, Id::kQ4K, Id::kQ6K>(queue, {params, format});
}

}  // namespace unspool::cuda::simt
