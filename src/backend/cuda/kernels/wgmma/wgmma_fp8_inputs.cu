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

template <int kWarps>
struct Scratch {
  RowNorm::Scratch norm;
  std::uint32_t keys[kWarps];
};

/// Scales a row so that its largest value is the largest E4M3, and rounds it. A value that is not finite spoils the
/// row.
///
/// A block takes one row through shared memory, with one reduction for its largest value. A thread then writes the 16
/// codes of a step that one lane of a weight's tile has (quantised/tile_layout.h). Memory bandwidth is the limit.
/// With kNorms it first makes the row, as the norm kernel would.
template <class T, bool kNorms, int kWarps>
__global__ void __launch_bounds__(kWarps* gpu::kWarpSize) fp8_inputs_kernel(Params p) {
  constexpr int kThreads = kWarps * gpu::kWarpSize;
  ptx::release_successor();
  const auto row = static_cast<int>(blockIdx.x);
  const int chunks = p.steps * gpu::kChunksInRow;
  const auto place_of = [](int chunk) { return (chunk + chunk / gpu::kChunksInRow) * gpu::kChunkBytes; };
  auto& scratch = *reinterpret_cast<Scratch<kWarps>*>(ptx::shared_memory() + place_of(chunks));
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

  // With its sign shifted out, a value sorts by magnitude, and a NaN comes last.
  std::uint32_t key = 0;
  const auto of_pair = [](std::uint32_t pair) { return max(pair << 1, pair << 17); };
  for (int chunk = gpu::thread_index(); chunk < chunks; chunk += kThreads) {
    const uint4 eight = *reinterpret_cast<const uint4*>(ptx::shared_memory() + place_of(chunk));
    key = max(max(key, max(of_pair(eight.x), of_pair(eight.y))), max(of_pair(eight.z), of_pair(eight.w)));
  }
  key = gpu::block_reduce(key, gpu::Max{}, scratch.keys);
  const float largest = ptx::unpack<T>(key >> 17).x;
  // A smaller scale would have no reciprocal.
  const float scale = (largest < 0x1p-100F ? 0x1p-100F : largest) / quant::kLargestE4M3;
  const float inverse = 1 / scale;
  if (gpu::thread_index() == 0) p.output.scales[row] = scale;

  auto* codes = reinterpret_cast<uint4*>(row_of(p.output.codes, row, p.steps * kPadding));
  for (int index = gpu::thread_index(); index < 4 * p.steps; index += kThreads) {
    const auto* pairs =
        reinterpret_cast<const std::uint32_t*>(ptx::shared_memory() + index / 4 * kStepBytes) + index % 4;
    const auto slot = [&](int quarter) {
      const float2 left = ptx::unpack<T>(pairs[8 * quarter]);
      const float2 right = ptx::unpack<T>(pairs[8 * quarter + 4]);
      return ptx::pack_e4m3(float4{left.x, right.x, left.y, right.y} * inverse);
    };
    codes[index] = {slot(0), slot(1), slot(2), slot(3)};
  }
}

template <class T, bool kNorms, int kWarps = RowNorm::kWarps>
void launch_rows(const gpu::Queue& queue, int rows, const Params& params) {
  const int bytes = params.steps * kStepBytes + static_cast<int>(sizeof(Scratch<kWarps>));
  gpu::launch("wgmma::fp8_inputs", fp8_inputs_kernel<T, kNorms, kWarps>, {dim3(rows), kWarps * gpu::kWarpSize, bytes},
              queue, params);
}

}  // namespace

void round_inputs_to_fp8(const gpu::Queue& queue, Format format, const LinearParams& params,
                         const NormParams* input_norm) {
  const Params all{static_cast<const char*>(params.input), params.weight.steps(), Fp8Inputs::in_scratch(params),
                   input_norm != nullptr ? *input_norm : NormParams{}};
  const bool has_few_long_rows = params.rows <= queue.limits.multiprocessors && params.weight.columns > 4096;
  with_half_type(format, [&](auto type) {
    using T = decltype(type);
    const auto launch = input_norm != nullptr ? launch_rows<T, true>
                        : has_few_long_rows   ? launch_rows<T, false, 24>
                                              : launch_rows<T, false>;
    launch(queue, params.rows, all);
  });
}

}  // namespace unspool::cuda::wgmma
