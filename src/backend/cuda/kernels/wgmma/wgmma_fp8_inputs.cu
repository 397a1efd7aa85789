// Rounds a product's inputs for the 8-bit tensor cores. A scale belongs to one row, so no batch changes it.

#include "backend/cuda/kernels/row_norm.cuh"
#include "backend/cuda/kernels/wgmma/kernels.h"
#include "base/quant/e4m3.h"
#include "unspool/gpu/block/collectives.cuh"
#include "unspool/gpu/gemm/tile.cuh"
#include "unspool/gpu/ptx/hopper.cuh"
#include "unspool/gpu/runtime/launch.h"

namespace unspool::cuda::wgmma {
namespace {

/// One chunk more than a step spreads the steps over the banks.
constexpr int kStepBytes = gpu::kTileRowBytes + gpu::kChunkBytes;

struct Params {
  const char* input;
  int steps;
  Fp8Inputs output;
  NormParams norm;
};

constexpr int kThreads = RowNorm::kThreads;
constexpr int kSpreadWarps = 16;
constexpr int kSpreadThreads = kSpreadWarps * gpu::kWarpSize;

struct Scratch {
  RowNorm::Scratch norm;
  std::uint32_t keys[RowNorm::kWarps];
};

/// With its sign shifted out, a value sorts by magnitude, and a NaN comes last.
__device__ __forceinline__ std::uint32_t largest_key(uint4 eight) {
  const auto of_pair = [](std::uint32_t pair) { return max(pair << 1, pair << 17); };
  return max(max(of_pair(eight.x), of_pair(eight.y)), max(of_pair(eight.z), of_pair(eight.w)));
}

template <class T>
__device__ __forceinline__ float scale_of(std::uint32_t key) {
  const float largest = ptx::unpack<T>(key >> 17).x;
  // A smaller scale would have no reciprocal.
  return (largest < 0x1p-100F ? 0x1p-100F : largest) / quant::kLargestE4M3;
}

/// The 16 values of a step that one lane of a weight's tile has (quantised/tile_layout.h).
struct LaneValues {
  __device__ __forceinline__ LaneValues(const char* step, int lane) {
#pragma unroll
    for (int i = 0; i < 8; ++i) pairs[i] = reinterpret_cast<const std::uint32_t*>(step)[4 * i + lane];
  }

  template <class T>
  __device__ __forceinline__ uint4 codes(float inverse) const {
    const auto slot = [&](int quarter) {
      const float2 left = ptx::unpack<T>(pairs[2 * quarter]);
      const float2 right = ptx::unpack<T>(pairs[2 * quarter + 1]);
      return ptx::pack_e4m3(float4{left.x, right.x, left.y, right.y} * inverse);
    };
    return {slot(0), slot(1), slot(2), slot(3)};
  }

  std::uint32_t pairs[8];
};

/// Scales a row so that its largest value is the largest E4M3, and rounds it. A value that is not finite spoils the
/// row.
///
/// A block takes one row through shared memory, with one reduction for its largest value. A thread then rounds some
/// LaneValues. Memory bandwidth is the limit.
/// With kNorms it first makes the row, as the norm kernel would.
template <class T, bool kNorms>
__global__ void __launch_bounds__(kThreads) fp8_inputs_kernel(Params p) {
  ptx::release_successor();
  const auto row = static_cast<int>(blockIdx.x);
  const int chunks = p.steps * gpu::kChunksInRow;
  const auto place_of = [](int chunk) { return (chunk + chunk / gpu::kChunksInRow) * gpu::kChunkBytes; };
  auto& scratch = *reinterpret_cast<Scratch*>(ptx::shared_memory() + place_of(chunks));
  if constexpr (kNorms) {
    const RowNorm row_norm(p.norm, row);
    ptx::await_predecessor();
    row_norm.run(row, scratch.norm, [&](int column, float4 values) {
      store4(reinterpret_cast<T*>(ptx::shared_memory() + place_of(column / 8)) + column % 8, values);
      store_normed<T>(p.norm, row, column, values);
    });
    __syncthreads();
  } else {
    const char* input = row_of(p.input, row, chunks * gpu::kChunkBytes);
    ptx::await_predecessor();
    for (int chunk = gpu::thread_index(); chunk < chunks; chunk += kThreads) {
      ptx::copy_async(ptx::shared_base() + place_of(chunk), row_of(input, chunk, gpu::kChunkBytes));
    }
    ptx::commit_copies();
    ptx::await_copies<0>();
  }

  std::uint32_t key = 0;
  for (int chunk = gpu::thread_index(); chunk < chunks; chunk += kThreads) {
    key = max(key, largest_key(*reinterpret_cast<const uint4*>(ptx::shared_memory() + place_of(chunk))));
  }
  const float scale = scale_of<T>(gpu::block_reduce(key, gpu::Max{}, scratch.keys));
  const float inverse = 1 / scale;
  if (gpu::thread_index() == 0) p.output.scales[row] = scale;

  auto* codes = reinterpret_cast<uint4*>(row_of(p.output.codes, row, p.steps * kPadding));
  for (int index = gpu::thread_index(); index < 4 * p.steps; index += kThreads) {
    codes[index] = LaneValues(ptx::shared_memory() + index / 4 * kStepBytes, index % 4).codes<T>(inverse);
  }
}

/// The same for a few rows, without a norm.
///
/// The blocks (x, y) share row x. Each reads all of it for its largest value, and a thread also the LaneValues that it
/// then rounds. All those loads are in flight at once, and one reduction follows. Latency is the limit.
template <class T>
__global__ void __launch_bounds__(kSpreadThreads) fp8_few_inputs_kernel(Params p) {
  constexpr int kInFlight = 5;
  ptx::release_successor();
  const auto row = static_cast<int>(blockIdx.x);
  const int chunks = p.steps * gpu::kChunksInRow;
  const int index = static_cast<int>(blockIdx.y) * kSpreadThreads + gpu::thread_index();
  const char* input = row_of(p.input, row, chunks * gpu::kChunkBytes);
  ptx::await_predecessor();
  const LaneValues own(row_of(input, min(index / 4, p.steps - 1), gpu::kTileRowBytes), index % 4);
  std::uint32_t key = 0;
#pragma unroll 1
  for (int first = gpu::thread_index(); first < chunks; first += kInFlight * kSpreadThreads) {
    uint4 loaded[kInFlight];
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      loaded[i] = reinterpret_cast<const uint4*>(input)[min(first + i * kSpreadThreads, chunks - 1)];
    }
#pragma unroll
    for (const uint4& eight : loaded) key = max(key, largest_key(eight));
  }
  auto& keys = *reinterpret_cast<std::uint32_t(*)[kSpreadWarps]>(ptx::shared_memory());
  const float scale = scale_of<T>(gpu::block_reduce(key, gpu::Max{}, keys));
  if (index == 0) p.output.scales[row] = scale;
  if (index >= 4 * p.steps) return;
  reinterpret_cast<uint4*>(row_of(p.output.codes, row, p.steps * kPadding))[index] = own.codes<T>(1 / scale);
}

}  // namespace

void round_inputs_to_fp8(const gpu::Queue& queue, Format format, const LinearParams& params,
                         const NormParams* input_norm) {
  const Params all{static_cast<const char*>(params.input), params.weight.steps(), Fp8Inputs::in_scratch(params),
                   input_norm != nullptr ? *input_norm : NormParams{}};
  const int parts = divide_up(4 * all.steps, kSpreadThreads);
  with_half_type(format, [&](auto type) {
    using T = decltype(type);
    if (input_norm == nullptr && params.rows * parts <= 2 * queue.limits.multiprocessors) {
      return gpu::launch("wgmma::fp8_few_inputs", fp8_few_inputs_kernel<T>,
                         {dim3(params.rows, parts), kSpreadThreads, kSpreadWarps * sizeof(std::uint32_t)}, queue, all);
    }
    gpu::launch("wgmma::fp8_inputs", input_norm != nullptr ? fp8_inputs_kernel<T, true> : fp8_inputs_kernel<T, false>,
                {dim3(params.rows), kThreads, all.steps * kStepBytes + static_cast<int>(sizeof(Scratch))}, queue, all);
  });
}

}  // namespace unspool::cuda::wgmma
