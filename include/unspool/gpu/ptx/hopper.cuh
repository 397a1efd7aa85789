#pragma once

// Bulk tensor copies (TMA), their mbarriers, clusters and warpgroup products (wgmma): only for the target sm_90a.

#include <cstdint>
#include <type_traits>

#include "unspool/gpu/half.h"
#include "unspool/gpu/ptx/grid.cuh"
#include "unspool/gpu/runtime/tensor_map.h"

/// For a kernel's parameter that holds a TensorMap, whose address the copy engine needs.
#define UNSPOOL_GRID_CONSTANT __grid_constant__

namespace unspool::gpu::ptx {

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

/// Describes 16 values along K of an operand that lies in boxes of 64 x 64 with the 128-byte swizzle.
__device__ __forceinline__ std::uint64_t describe_operand(SharedAddress start) {
  constexpr std::uint64_t kBoxStride = 8192 >> 4;
  constexpr std::uint64_t kEightRowStride = 1024 >> 4;
  return (start & 0x3ffff) >> 4 | kBoxStride << 16 | kEightRowStride << 32 | std::uint64_t{1} << 62;
}

__device__ __forceinline__ void begin_products() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
__device__ __forceinline__ void commit_products() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

/// Waits for all of this warp's groups of products but the newest kPending.
template <int kPending, int kPieces>
__device__ __forceinline__ void await_products(float4 (&sums)[kPieces]) {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
  if constexpr (kPending == 0) {
    // Or the compiler could read a sum before the wait.
#pragma unroll
    for (float4& piece : sums) asm volatile("" : "+f"(piece.x), "+f"(piece.y), "+f"(piece.z), "+f"(piece.w)::"memory");
  }
}

// clang-format off
#define UNSPOOL_PIECE(i) "+f"(sums[i].x), "+f"(sums[i].y), "+f"(sums[i].z), "+f"(sums[i].w)
#define UNSPOOL_PIECES(i) \
  UNSPOOL_PIECE(i), UNSPOOL_PIECE(i + 1), UNSPOOL_PIECE(i + 2), UNSPOOL_PIECE(i + 3), \
  UNSPOOL_PIECE(i + 4), UNSPOOL_PIECE(i + 5), UNSPOOL_PIECE(i + 6), UNSPOOL_PIECE(i + 7)
#define UNSPOOL_FIRST_96 \
  "%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15,%16,%17,%18,%19," \
  "%20,%21,%22,%23,%24,%25,%26,%27,%28,%29,%30,%31,%32,%33,%34,%35,%36,%37,%38,%39," \
  "%40,%41,%42,%43,%44,%45,%46,%47,%48,%49,%50,%51,%52,%53,%54,%55,%56,%57,%58,%59," \
  "%60,%61,%62,%63,%64,%65,%66,%67,%68,%69,%70,%71,%72,%73,%74,%75,%76,%77,%78,%79," \
  "%80,%81,%82,%83,%84,%85,%86,%87,%88,%89,%90,%91,%92,%93,%94,%95"
#define UNSPOOL_INPUTS "l"(a), "l"(b), "r"(accumulate ? 1 : 0), "n"(kAcrossA ? 1 : 0), "n"(kAcrossB ? 1 : 0)
#define UNSPOOL_WGMMA_192(type) \
  asm volatile("{ .reg .pred keep; setp.ne.b32 keep, %98, 0; " \
               "wgmma.mma_async.sync.aligned.m64n192k16.f32." type "." type " {" UNSPOOL_FIRST_96 \
               "}, %96, %97, keep, 1, 1, %99, %100; }" \
               : UNSPOOL_PIECES(0), UNSPOOL_PIECES(8), UNSPOOL_PIECES(16) : UNSPOOL_INPUTS)
#define UNSPOOL_WGMMA_256(type) \
  asm volatile("{ .reg .pred keep; setp.ne.b32 keep, %130, 0; " \
               "wgmma.mma_async.sync.aligned.m64n256k16.f32." type "." type " {" UNSPOOL_FIRST_96 \
               ",%96,%97,%98,%99,%100,%101,%102,%103,%104,%105,%106,%107,%108,%109,%110,%111" \
               ",%112,%113,%114,%115,%116,%117,%118,%119,%120,%121,%122,%123,%124,%125,%126,%127" \
               "}, %128, %129, keep, 1, 1, %131, %132; }" \
               : UNSPOOL_PIECES(0), UNSPOOL_PIECES(8), UNSPOOL_PIECES(16), UNSPOOL_PIECES(24) : UNSPOOL_INPUTS)
#define UNSPOOL_WGMMA_64(type) \
  asm volatile("{ .reg .pred keep; setp.ne.b32 keep, %37, 0; " \
               "wgmma.mma_async.sync.aligned.m64n64k16.f32." type "." type " {" \
               "%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15," \
               "%16,%17,%18,%19,%20,%21,%22,%23,%24,%25,%26,%27,%28,%29,%30,%31" \
               "}, {%32,%33,%34,%35}, %36, keep, 1, 1, %38; }" \
               : UNSPOOL_PIECES(0) \
               : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "l"(b), "r"(accumulate ? 1 : 0), "n"(kAcrossB ? 1 : 0))
// clang-format on

/// Starts sums[64, 8 * kPieces] = a[64, 16] * b[8 * kPieces, 16]^T, plus the sums if `accumulate`. Each of a
/// warpgroup's warps holds 16 rows, in the pieces of mma(). A box's rows run along K, or across it where kAcross says
/// so.
template <class T, bool kAcrossA, bool kAcrossB, int kPieces>
__device__ __forceinline__ void wgmma(float4 (&sums)[kPieces], std::uint64_t a, std::uint64_t b, bool accumulate) {
  static_assert(kPieces == 24 || kPieces == 32);
  if constexpr (kPieces == 24 && std::is_same_v<T, F16>) {
    UNSPOOL_WGMMA_192("f16");
  } else if constexpr (kPieces == 24) {
    UNSPOOL_WGMMA_192("bf16");
  } else if constexpr (std::is_same_v<T, F16>) {
    UNSPOOL_WGMMA_256("f16");
  } else {
    UNSPOOL_WGMMA_256("bf16");
  }
}

/// The same for the eight pieces from `sums` on, with each warp's rows of `a` as mma() takes them.
template <class T, bool kAcrossB>
__device__ __forceinline__ void wgmma_from_registers(float4* sums, uint4 a, std::uint64_t b, bool accumulate) {
  if constexpr (std::is_same_v<T, F16>) {
    UNSPOOL_WGMMA_64("f16");
  } else {
    UNSPOOL_WGMMA_64("bf16");
  }
}

#undef UNSPOOL_PIECE
#undef UNSPOOL_PIECES
#undef UNSPOOL_FIRST_96
#undef UNSPOOL_INPUTS
#undef UNSPOOL_WGMMA_64
#undef UNSPOOL_WGMMA_192
#undef UNSPOOL_WGMMA_256

}  // namespace unspool::gpu::ptx
