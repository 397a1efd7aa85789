// The norm of query and key heads (QK norm), for the models that have one.

#include "backend/cuda/kernels/epilogue.cuh"
#include "backend/cuda/kernels/head_norm.h"
#include "unspool/gpu/runtime/launch.h"
#include "unspool/gpu/warp/collectives.cuh"

namespace unspool::cuda {
namespace {

constexpr int kWarps = 4;
constexpr int kSpan = 4 * gpu::kWarpSize;

/// Takes the RMS norm of each head that has a gain, applies RoPE, and writes the queries to the output and the keys and
/// values to the KV cache.
///
/// A warp takes one head of one row, and a lane four values in each of kEach runs of 128. The sum of squares is a warp
/// reduction, so there is no barrier. Latency is the limit for the few rows of decode, and memory bandwidth in prefill.
template <class T, class A, int kEach>
__global__ void __launch_bounds__(kWarps* gpu::kWarpSize) head_norm_kernel(HeadNormParams p) {
  ptx::release_successor();
  const auto row = static_cast<int>(blockIdx.x);
  const int head = static_cast<int>(blockIdx.y) * kWarps + gpu::warp_index();
  const int head_size = p.output.cache.head_size;
  const bool is_value = head >= p.output.heads + p.output.cache.kv_heads;
  const float* gain = head < p.output.heads ? p.query_gain : is_value ? p.value_gain : p.key_gain;
  const auto column_of = [](int i) { return i * kSpan + 4 * gpu::lane_index(); };
  const auto epilogue_for = [&](int i) {
    return Epilogue<T, A>(p.output, head * head_size + min(column_of(i), head_size - 4));
  };
  float4 gains[kEach] = {};
#pragma unroll
  for (int i = 0; i < kEach; ++i) {
    if (gain != nullptr && column_of(i) < head_size) gains[i] = load4(gain + column_of(i));
  }
  const Epilogue<T, A> first = epilogue_for(0);
  ptx::await_predecessor();
  if (head >= p.heads()) return;

  const float* input = row_of(row_of(p.input, row, p.stride()), head, head_size);
  const auto first_operands = first.load(row);
  float4 values[kEach];
  float squares = 0;
#pragma unroll
  for (int i = 0; i < kEach; ++i) {
    values[i] = column_of(i) < head_size ? load4(input + column_of(i)) : float4{};
    squares = add_dot(squares, values[i], values[i]);
  }
  const float scale = rsqrtf(gpu::warp_reduce(squares, gpu::Sum{}) / static_cast<float>(head_size) + p.epsilon);
#pragma unroll
  for (int i = 0; i < kEach; ++i) {
    if (column_of(i) >= head_size) continue;
    if (gain != nullptr) values[i] = values[i] * scale * gains[i];
    const Epilogue<T, A> epilogue = i == 0 ? first : epilogue_for(i);
    epilogue.store(row, values[i], i == 0 ? first_operands : epilogue.load(row));
  }
}

}  // namespace

void normalise_heads(const gpu::Queue& queue, Precision precision, const HeadNormParams& params) {
  const gpu::LaunchShape shape{dim3(params.rows, divide_up(params.heads(), kWarps)), kWarps * gpu::kWarpSize};
  with_types(precision, [&](auto stored, auto activation) {
    using T = decltype(stored);
    using A = decltype(activation);
    const bool narrow = params.output.cache.head_size <= kSpan;
    gpu::launch("head_norm", narrow ? head_norm_kernel<T, A, 1> : head_norm_kernel<T, A, kMaxWideValueSize / kSpan>,
                shape, queue, params);
  });
}

}  // namespace unspool::cuda
