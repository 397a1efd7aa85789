// The norm and the rotation of heads, where they are not part of a fused attention.

#include "backend/cuda/kernels/plain/value.cuh"
#include "unspool/gpu/runtime/launch.h"
#include "unspool/gpu/warp/collectives.cuh"

namespace unspool::cuda {
namespace {

constexpr int kWarps = 4;

/// Normalises each head, and then rotates it.
///
/// A warp takes one head of one row, of any size, and reads it once for each sum and once more for the result. There
/// is no barrier. Latency is the limit for a few rows, and the L1 cache for many.
template <class A>
__global__ void __launch_bounds__(kWarps* gpu::kWarpSize) heads_kernel(HeadsParams p) {
  ptx::release_successor();
  const int heads = p.output.width / p.head_size;
  const std::int64_t job = std::int64_t{blockIdx.x} * kWarps + gpu::warp_index();
  const auto row = static_cast<int>(job / heads);
  const int first = static_cast<int>(job % heads) * p.head_size;
  ptx::await_predecessor();
  if (row >= p.rows) return;

  const auto average = [&](auto term) {
    float sum = 0;
    for (int i = gpu::lane_index(); i < p.head_size; i += gpu::kWarpSize) sum += term(read<A>(p.input, row, first + i));
    return gpu::warp_reduce(sum, gpu::Sum{}) / static_cast<float>(p.head_size);
  };
  const float mean = p.subtract_mean ? average([](float x) { return x; }) : 0;
  const float scale =
      p.gain != nullptr ? rsqrtf(average([&](float x) { return (x - mean) * (x - mean); }) + p.epsilon) : 1;
  const auto normed = [&](int i) {
    const float x = read<A>(p.input, row, first + i);
    return p.gain != nullptr ? fmaf((x - mean) * scale, p.gain[i], p.bias != nullptr ? p.bias[i] : 0) : x;
  };
  for (int i = gpu::lane_index(); i < p.head_size; i += gpu::kWarpSize) {
    float x = normed(i);
    if (i < 2 * p.rotary_pairs) {
      const bool is_second = p.adjacent_pairs ? i % 2 == 1 : i >= p.rotary_pairs;
      const int distance = p.adjacent_pairs ? 1 : p.rotary_pairs;
      const int partner = is_second ? i - distance : i + distance;
      const float2 turn = row_of(p.turns, row, p.turn_stride)[p.adjacent_pairs ? i / 2 : min(i, partner)];
      x = fmaf(x, turn.x, normed(partner) * (is_second ? turn.y : -turn.y));
    }
    write<A>(p.output, row, first + i, x);
  }
  for (int i = p.output.width + gpu::lane_index(); first == 0 && i < padded(p.output.width); i += gpu::kWarpSize) {
    write<A>(p.output, row, i, 0);
  }
}

}  // namespace

void transform_heads(const gpu::Queue& queue, Format activations, const HeadsParams& params) {
  const std::int64_t jobs = std::int64_t{params.rows} * (params.output.width / params.head_size);
  const gpu::LaunchShape shape{dim3(static_cast<unsigned>((jobs + kWarps - 1) / kWarps)), kWarps * gpu::kWarpSize};
  with_type(activations, [&](auto type) { gpu::launch("heads", heads_kernel<decltype(type)>, shape, queue, params); });
}

}  // namespace unspool::cuda
