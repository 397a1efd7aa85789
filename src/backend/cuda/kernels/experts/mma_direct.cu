// The direct path on tensor cores: a few tokens' experts in two kernels, each of which routes for itself.

#include "backend/cuda/kernels/experts/panel_stream.cuh"
#include "backend/cuda/kernels/experts/router.cuh"
#include "unspool/gpu/runtime/launch.h"

namespace unspool::cuda::mma {
namespace {

constexpr int kMostWarps = kMaxDirectSlots;

template <class Work>
struct Params {
  Work work;
  Ring ring;
};

/// Each pair's input times its expert's weight, and the epilogue.
///
/// A warp takes one panel of 16 outputs for one pair. It finds its expert in the logits, and streams the panel through
/// a ring buffer of its own, so there is no barrier. Memory bandwidth is the limit once the router is done, before
/// which nothing can be loaded.
template <class Stream>
__global__ void __launch_bounds__(kMostWarps* gpu::kWarpSize) direct_linear_kernel(Params<DirectParams> params) {
  using T = typename Stream::T;
  ptx::require_mma<T>();
  const DirectParams& p = params.work;
  const int job = static_cast<int>(blockIdx.x * (blockDim.x / gpu::kWarpSize)) + gpu::warp_index();
  const int pair = job / p.weight.panels_each();
  const int panel = job % p.weight.panels_each();
  const int row = pair / p.router.slots;
  const int slot = pair % p.router.slots;
  const bool is_routed = p.router.logits != nullptr;
  const bool is_real = row < p.rows && (!is_routed || p.row_inputs[row].page >= 0);
  const T* input = row_of(row_of(static_cast<const T*>(p.input), row, p.row_stride), slot, p.slot_stride);
  const bool needs_logits = is_routed && slot < p.router.chosen;
  // In this order, the next kernel may read the logits as soon as it starts.
  const auto await = [] {
    ptx::await_predecessor();
    ptx::release_successor();
  };
  if (!is_real) return await();

  Stream stream(p.weight, panel, input, 1, params.ring);
  stream.finish(p.output, pair, [&] {
    if (needs_logits) await();
    stream.choose(needs_logits ? gpu::value_of_lane(Router(p.router, row).rank(slot + 1), slot)
                  : is_routed  ? p.router.experts
                               : slot);
    stream.fill(true, needs_logits);
    if (needs_logits) return;
    await();
    stream.fill(false, true);
  });
}

/// The second product of a token's experts, their weighted sum, and the residual.
///
/// A block takes one panel of 16 outputs for one token, with a warp for each slot. On Hopper the warps route and fill
/// their rings while the first product still runs. After one barrier the first warp adds the slots in order. Memory
/// bandwidth is the limit.
template <class Stream>
__global__ void __launch_bounds__(kMostWarps* gpu::kWarpSize) direct_down_kernel(Params<ExpertsParams> params) {
  using T = typename Stream::T;
  ptx::require_mma<T>();
  ptx::release_successor();
  const ExpertsParams& p = params.work;
  const auto row = static_cast<int>(blockIdx.x % p.rows);
  const auto panel = static_cast<int>(blockIdx.x / p.rows);
  if (p.row_inputs[row].page < 0) return ptx::await_predecessor();

  const int slot = gpu::warp_index();
  const int in_panel = gpu::lane_index() % PackedMatrix::kPanelRows;
  const int column = panel * PackedMatrix::kPanelRows + in_panel;
  const Router::Choice choice = Router(p.router, row).choose();
  const int expert = gpu::value_of_lane(choice.expert, slot);
  const T* input = row_of(static_cast<const T*>(p.scratch.inner), row * p.router.slots + slot, p.down.all.columns);
  Stream stream(p.down, panel, input, 1, params.ring);
  stream.choose(expert);
  stream.fill(true, false);
  const float bias = p.down.bias != nullptr ? row_of(p.down.bias, expert, p.down.rows_each)[column] : 0;
  float addend = 0;
  float* sums = stream.multiply([&] {
    ptx::await_predecessor();
    stream.fill(false, true);
    if (p.addend != nullptr) addend = row_of(p.addend, row, p.down.rows_each)[column];
  });
  // The sorted path stores this in the format of activations.
  if (gpu::lane_index() == in_panel) sums[in_panel] = ptx::unpack<T>(ptx::pack<T>(sums[in_panel] + bias, 0)).x;
  __syncthreads();
  if (slot != 0) return;

  float total = 0;
#pragma unroll 4
  for (int other = 0; other < p.router.slots; ++other) {
    const auto* results = reinterpret_cast<const float*>(row_of(ptx::shared_memory(), other, params.ring.bytes()));
    total = fmaf(results[in_panel], gpu::value_of_lane(choice.weight, other), total);
  }
  if (gpu::lane_index() == in_panel) row_of(p.output, row, p.down.rows_each)[column] = fmaf(total, p.scale, addend);
}

/// The two kernels' blocks share a multiprocessor, and divide its shared memory so. More than half for the first keeps
/// two of its blocks off one multiprocessor while others idle.
constexpr int kUpPercent = 60;
constexpr int kDownPercent = 100 - kUpPercent;

/// Launches `blocks` blocks of `warps` warps. Those that must share a multiprocessor share their `percent` of its
/// shared memory.
template <class Stream, class Work>
void launch_warps(const char* name, void (*kernel)(Params<Work>), const gpu::Queue& queue, const Work& work,
                  const PackedStack& weight, int blocks, int warps, int percent) {
  const int rounds = divide_up(blocks, queue.limits.multiprocessors);
  // A quantised warp has many short stages, and gains more from a deep ring than from a second block that starts early.
  const int sharing = weight.all.is_quantised() && rounds <= 2 ? 1 : std::min(rounds, 2);
  const int budget = (queue.limits.shared_bytes + 1024) * percent / 100 / sharing - 1024;
  const Ring ring = Stream::ring_within(queue, budget / warps, weight.all, 1);
  gpu::launch(name, kernel, {dim3(blocks), warps * gpu::kWarpSize, warps * ring.bytes()}, queue,
              Params<Work>{work, ring});
}

}  // namespace

void direct_linear(const gpu::Queue& queue, Format format, const DirectParams& params) {
  const int jobs = params.rows * params.router.slots * params.weight.panels_each();
  // One block on each multiprocessor if that is enough, so that all have equal work.
  const int even = divide_up(jobs, queue.limits.multiprocessors);
  const int warps = even <= kMostWarps ? even : 4;
  with_panel_stream<1>(format, params.weight, [&](auto* stream) {
    using Stream = std::remove_pointer_t<decltype(stream)>;
    launch_warps<Stream>("mma::direct_linear", direct_linear_kernel<Stream>, queue, params, params.weight,
                         divide_up(jobs, warps), warps, kUpPercent);
  });
}

void direct_down(const gpu::Queue& queue, Format format, const ExpertsParams& params) {
  with_panel_stream<1>(format, params.down, [&](auto* stream) {
    using Stream = std::remove_pointer_t<decltype(stream)>;
    launch_warps<Stream>("mma::direct_down", direct_down_kernel<Stream>, queue, params, params.down,
                         params.rows * params.down.panels_each(), params.router.slots, kDownPercent);
  });
}

}  // namespace unspool::cuda::mma
