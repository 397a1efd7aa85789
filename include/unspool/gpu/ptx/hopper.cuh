#pragma once

// Bulk tensor copies (TMA), their mbarriers and clusters, and with wgmma.cuh all else that is only for the target
// sm_90a.

#include <cstdint>

#include "unspool/gpu/ptx/grid.cuh"
#include "unspool/gpu/ptx/wgmma.cuh"
#include "unspool/gpu/runtime/tensor_map.h"

/// For a kernel's parameter that holds a TensorMap, whose address the copy engine needs.
#define UNSPOOL_GRID_CONSTANT __grid_constant__

namespace unspool::gpu::ptx {

/// True in one lane of a whole warp. The compiler knows that, and so issues that lane's copies without a loop.
__device__ __forceinline__ bool elect_one() {
  std::uint32_t chosen;
  asm volatile("{ .reg .pred one; elect.sync _|one, 0xffffffff; selp.u32 %0, 1, 0, one; }" : "=r"(chosen));
  return chosen != 0;
}

/// A barrier is 8 bytes of shared memory. A phase ends when `arrivals` threads have arrived and all the expected bytes
/// too.
__device__ __forceinline__ void init_barrier(SharedAddress barrier, int arrivals) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(barrier), "r"(arrivals) : "memory");
}

/// Every thread of the cluster calls this, between init_barrier() and a barrier's first use.
__device__ __forceinline__ void publish_barriers() {
  asm volatile("fence.mbarrier_init.release.cluster; barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
}

__device__ __forceinline__ void arrive_and_expect(SharedAddress barrier, int bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes) : "memory");
}

__device__ __forceinline__ void arrive(SharedAddress barrier) {
  asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(barrier) : "memory");
}

/// Arrives at that address in block number `rank` of the cluster.
__device__ __forceinline__ void arrive_at(SharedAddress barrier, int rank) {
  asm volatile(
      "{ .reg .b32 remote; mapa.shared::cluster.u32 remote, %0, %1; mbarrier.arrive.shared::cluster.b64 _, [remote]; "
      "}" ::"r"(barrier),
      "r"(rank)
      : "memory");
}

/// Waits until the latest phase with this parity has ended. On a new barrier, parity 1 has.
__device__ __forceinline__ void await_phase(SharedAddress barrier, int parity) {
  asm volatile(
      "{ .reg .pred ended; again: mbarrier.try_wait.parity.shared::cta.b64 ended, [%0], %1; @!ended bra again; }" ::"r"(
          barrier),
      "r"(parity)
      : "memory");
}

/// Copies the box that starts at `at`, with zeros beyond the tensor, and counts all its bytes on the barrier.
__device__ __forceinline__ void load_box(SharedAddress to, const TensorMap& map, int3 at, SharedAddress barrier) {
  asm volatile(
      "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, %3, %4}], [%5];" ::
          "r"(to),
      "l"(&map), "r"(at.x), "r"(at.y), "r"(at.z), "r"(barrier)
      : "memory");
}

/// The same, multicast to both blocks of a cluster of two.
__device__ __forceinline__ void load_box_to_pair(SharedAddress to, const TensorMap& map, int3 at,
                                                 SharedAddress barrier) {
  asm volatile(
      "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster "
      "[%0], [%1, {%2, %3, %4}], [%5], %6;" ::"r"(to),
      "l"(&map), "r"(at.x), "r"(at.y), "r"(at.z), "r"(barrier), "h"(std::uint16_t{3})
      : "memory");
}

/// Starts to bring a range into the second-level cache. Its start and its size are multiples of 16 bytes.
__device__ __forceinline__ void prefetch_range(const void* from, int bytes) {
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(from), "r"(bytes) : "memory");
}

/// Starts to fetch a map, which its first copy would otherwise wait for.
__device__ __forceinline__ void prefetch_map(const TensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

/// Makes this thread's writes to shared memory visible to TMA and wgmma. Each thread that wrote a box calls this, and
/// then synchronises with the threads that store or multiply it.
__device__ __forceinline__ void fence_for_store() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

/// Starts to copy a box out, without what lies beyond the tensor.
__device__ __forceinline__ void store_box(const TensorMap& map, int3 at, SharedAddress from) {
  asm volatile(
      "cp.async.bulk.tensor.3d.global.shared::cta.bulk_group [%0, {%1, %2, %3}], [%4]; cp.async.bulk.commit_group;" ::
          "l"(&map),
      "r"(at.x), "r"(at.y), "r"(at.z), "r"(from)
      : "memory");
}

/// Waits until all of this thread's stores but the newest kPending have read their shared memory.
template <int kPending>
__device__ __forceinline__ void await_stores() {
  asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(kPending) : "memory");
}

/// A warpgroup gives up registers, or takes those that another gave up.
template <int kRegisters>
__device__ __forceinline__ void shrink_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kRegisters));
}

template <int kRegisters>
__device__ __forceinline__ void grow_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kRegisters));
}

/// Rounds four floats to the nearest finite E4M3, ties to even. A NaN stays one.
__device__ __forceinline__ std::uint32_t pack_e4m3(float4 values) {
  std::uint32_t four;
  asm("{ .reg .b16 low, high; cvt.rn.satfinite.e4m3x2.f32 low, %2, %1; cvt.rn.satfinite.e4m3x2.f32 high, %4, %3;"
      "  mov.b32 %0, {low, high}; }"
      : "=r"(four)
      : "f"(values.x), "f"(values.y), "f"(values.z), "f"(values.w));
  return four;
}

}  // namespace unspool::gpu::ptx
