#pragma once

// Warpgroup products (wgmma). Include hopper.cuh for them.

#include <cstdint>
#include <type_traits>

#include "unspool/gpu/gemm/four.cuh"
#include "unspool/gpu/half.h"
#include "unspool/gpu/ptx/grid.cuh"

namespace unspool::gpu::ptx {

/// Describes 32 bytes along K of an operand that lies in boxes of 64 rows of 128 bytes, with the 128-byte swizzle.
__device__ __forceinline__ std::uint64_t describe_operand(SharedAddress start) {
  constexpr std::uint64_t kBoxStride = 8192 >> 4;
  constexpr std::uint64_t kEightRowStride = 1024 >> 4;
  return (start & 0x3ffff) >> 4 | kBoxStride << 16 | kEightRowStride << 32 | std::uint64_t{1} << 62;
}

/// The same for rows of 64 bytes, with the 64-byte swizzle: row r keeps chunk c in place c ^ (r / 2 % 4).
__device__ __forceinline__ std::uint64_t describe_short_rows(SharedAddress start) {
  constexpr std::uint64_t kEightRowStride = 512 >> 4;
  return (start & 0x3ffff) >> 4 | std::uint64_t{1} << 16 | kEightRowStride << 32 | std::uint64_t{2} << 62;
}

__device__ __forceinline__ void begin_products() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
__device__ __forceinline__ void commit_products() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

/// Keeps the compiler from moving what reads or writes these registers across this point.
template <int kPieces>
__device__ __forceinline__ void settle(float4 (&sums)[kPieces]) {
#pragma unroll
  for (int i = 0; i < kPieces; ++i) {
    asm volatile("" : "+f"(sums[i].x), "+f"(sums[i].y), "+f"(sums[i].z), "+f"(sums[i].w)::"memory");
  }
}

template <int kPieces>
__device__ __forceinline__ void settle(Four<int> (&sums)[kPieces]) {
#pragma unroll
  for (int i = 0; i < kPieces; ++i) {
    asm volatile("" : "+r"(sums[i].x), "+r"(sums[i].y), "+r"(sums[i].z), "+r"(sums[i].w)::"memory");
  }
}

template <int kCount>
__device__ __forceinline__ void settle(uint4 (&operands)[kCount]) {
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    asm volatile("" : "+r"(operands[i].x), "+r"(operands[i].y), "+r"(operands[i].z), "+r"(operands[i].w)::"memory");
  }
}

/// Waits for all of this warp's groups of products but the newest kPending.
template <int kPending>
__device__ __forceinline__ void await_products() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
}

/// The same, where `finished` is read next.
template <int kPending, class Piece, int kPieces>
__device__ __forceinline__ void await_products(Piece (&finished)[kPieces]) {
  await_products<kPending>();
  settle(finished);
}

// An instruction names each of its sums, so there is one statement for each size.
// clang-format off
#define UNSPOOL_PIECE(i) "+f"(sums[i].x), "+f"(sums[i].y), "+f"(sums[i].z), "+f"(sums[i].w)
#define UNSPOOL_PAIR(i) UNSPOOL_PIECE(i), UNSPOOL_PIECE(i + 1)
#define UNSPOOL_EIGHT(i) UNSPOOL_PAIR(i), UNSPOOL_PAIR(i + 2), UNSPOOL_PAIR(i + 4), UNSPOOL_PAIR(i + 6)
#define UNSPOOL_SUMS_2 UNSPOOL_PAIR(0)
#define UNSPOOL_SUMS_4 UNSPOOL_SUMS_2, UNSPOOL_PAIR(2)
#define UNSPOOL_SUMS_8 UNSPOOL_EIGHT(0)
#define UNSPOOL_SUMS_16 UNSPOOL_SUMS_8, UNSPOOL_EIGHT(8)
#define UNSPOOL_SUMS_24 UNSPOOL_SUMS_16, UNSPOOL_EIGHT(16)
#define UNSPOOL_SUMS_32 UNSPOOL_SUMS_24, UNSPOOL_EIGHT(24)
#define UNSPOOL_NAMES_2 "%0,%1,%2,%3,%4,%5,%6,%7"
#define UNSPOOL_NAMES_4 UNSPOOL_NAMES_2 ",%8,%9,%10,%11,%12,%13,%14,%15"
#define UNSPOOL_NAMES_8 UNSPOOL_NAMES_4 ",%16,%17,%18,%19,%20,%21,%22,%23,%24,%25,%26,%27,%28,%29,%30,%31"
#define UNSPOOL_NAMES_16 UNSPOOL_NAMES_8 \
  ",%32,%33,%34,%35,%36,%37,%38,%39,%40,%41,%42,%43,%44,%45,%46,%47,%48,%49,%50,%51,%52,%53,%54,%55" \
  ",%56,%57,%58,%59,%60,%61,%62,%63"
#define UNSPOOL_NAMES_24 UNSPOOL_NAMES_16 \
  ",%64,%65,%66,%67,%68,%69,%70,%71,%72,%73,%74,%75,%76,%77,%78,%79,%80,%81,%82,%83,%84,%85,%86,%87" \
  ",%88,%89,%90,%91,%92,%93,%94,%95"
#define UNSPOOL_NAMES_32 UNSPOOL_NAMES_24 \
  ",%96,%97,%98,%99,%100,%101,%102,%103,%104,%105,%106,%107,%108,%109,%110,%111,%112,%113,%114,%115" \
  ",%116,%117,%118,%119,%120,%121,%122,%123,%124,%125,%126,%127"
#define UNSPOOL_START(types, pieces, columns, keep) \
  "{ .reg .pred keep; setp.ne.b32 keep, %" #keep ", 0; " \
  "wgmma.mma_async.sync.aligned.m64n" #columns types " {" UNSPOOL_NAMES_##pieces "}, "
#define UNSPOOL_FROM_SHARED(start, sums, i1, i2, i3, i4, i5, i6) \
  asm volatile(start "%" #i1 ", %" #i2 ", keep, 1, 1, %" #i3 ", %" #i4 "; }" \
               : sums : "r"(accumulate ? 1 : 0), "l"(a), "l"(b), "n"(kAcrossA ? 1 : 0), "n"(kAcrossB ? 1 : 0))
#define UNSPOOL_FROM_REGISTERS(start, sums, i1, i2, i3, i4, i5, i6) \
  asm volatile(start "{%" #i1 ", %" #i2 ", %" #i3 ", %" #i4 "}, %" #i5 ", keep, 1, 1, %" #i6 "; }" \
               : sums : "r"(accumulate ? 1 : 0), "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "l"(b), "n"(kAcrossB ? 1 : 0))
#define UNSPOOL_OF_BYTES(start, sums, i1, i2, i3, i4, i5, i6) \
  asm volatile(start "%" #i1 ", %" #i2 ", keep, 1, 1; }" : sums : "r"(accumulate ? 1 : 0), "l"(a), "l"(b))
#define UNSPOOL_OF_INTEGERS(start, sums, i1, i2, i3, i4, i5, i6) \
  asm volatile(start "%" #i1 ", %" #i2 ", keep; }" : sums : "r"(accumulate ? 1 : 0), "l"(a), "l"(b))
#define UNSPOOL_SIZE(form, types, pieces, columns, i0, i1, i2, i3, i4, i5, i6) \
  if constexpr (kPieces == pieces) \
    form(UNSPOOL_START(types, pieces, columns, i0), UNSPOOL_SUMS_##pieces, i1, i2, i3, i4, i5, i6);
#define UNSPOOL_PRODUCT(form, types) \
  static_assert(kPieces == 2 || kPieces == 4 || (kPieces % 8 == 0 && kPieces <= 32)); \
  UNSPOOL_SIZE(form, types, 2, 16, 8, 9, 10, 11, 12, 13, 14) \
  UNSPOOL_SIZE(form, types, 4, 32, 16, 17, 18, 19, 20, 21, 22) \
  UNSPOOL_SIZE(form, types, 8, 64, 32, 33, 34, 35, 36, 37, 38) \
  UNSPOOL_SIZE(form, types, 16, 128, 64, 65, 66, 67, 68, 69, 70) \
  UNSPOOL_SIZE(form, types, 24, 192, 96, 97, 98, 99, 100, 101, 102) \
  UNSPOOL_SIZE(form, types, 32, 256, 128, 129, 130, 131, 132, 133, 134)
// clang-format on

/// Starts sums[64, 8 * kPieces] = a[64, 16] * b[8 * kPieces, 16]^T, plus the sums if `accumulate`. Each of a
/// warpgroup's warps holds 16 rows, in the pieces of mma(). A box's rows run along K, or across it where kAcross says
/// so.
template <class T, bool kAcrossA, bool kAcrossB, int kPieces>
__device__ __forceinline__ void wgmma(float4 (&sums)[kPieces], std::uint64_t a, std::uint64_t b, bool accumulate) {
  if constexpr (std::is_same_v<T, F16>) {
    UNSPOOL_PRODUCT(UNSPOOL_FROM_SHARED, "k16.f32.f16.f16")
  } else {
    UNSPOOL_PRODUCT(UNSPOOL_FROM_SHARED, "k16.f32.bf16.bf16")
  }
}

/// The same with each warp's rows of `a` as mma() takes them.
template <class T, bool kAcrossB, int kPieces>
__device__ __forceinline__ void wgmma_from_registers(float4 (&sums)[kPieces], uint4 a, std::uint64_t b,
                                                     bool accumulate) {
  if constexpr (std::is_same_v<T, F16>) {
    UNSPOOL_PRODUCT(UNSPOOL_FROM_REGISTERS, "k16.f32.f16.f16")
  } else {
    UNSPOOL_PRODUCT(UNSPOOL_FROM_REGISTERS, "k16.f32.bf16.bf16")
  }
}

/// As wgmma() for 32 E4M3 values along K. The sums keep only about 14 bits.
template <int kPieces>
__device__ __forceinline__ void wgmma_e4m3(float4 (&sums)[kPieces], std::uint64_t a, std::uint64_t b, bool accumulate) {
  UNSPOOL_PRODUCT(UNSPOOL_OF_BYTES, "k32.f32.e4m3.e4m3")
}

#undef UNSPOOL_PIECE
#define UNSPOOL_PIECE(i) "+r"(sums[i].x), "+r"(sums[i].y), "+r"(sums[i].z), "+r"(sums[i].w)

/// As wgmma() for 32 int8 values along K. The sums wrap.
template <int kPieces>
__device__ __forceinline__ void wgmma_bytes(Four<int> (&sums)[kPieces], std::uint64_t a, std::uint64_t b,
                                            bool accumulate) {
  UNSPOOL_PRODUCT(UNSPOOL_OF_INTEGERS, "k32.s32.s8.s8")
}

#undef UNSPOOL_PIECE
#undef UNSPOOL_PAIR
#undef UNSPOOL_EIGHT
#undef UNSPOOL_SUMS_2
#undef UNSPOOL_SUMS_4
#undef UNSPOOL_SUMS_8
#undef UNSPOOL_SUMS_16
#undef UNSPOOL_SUMS_24
#undef UNSPOOL_SUMS_32
#undef UNSPOOL_NAMES_2
#undef UNSPOOL_NAMES_4
#undef UNSPOOL_NAMES_8
#undef UNSPOOL_NAMES_16
#undef UNSPOOL_NAMES_24
#undef UNSPOOL_NAMES_32
#undef UNSPOOL_START
#undef UNSPOOL_FROM_SHARED
#undef UNSPOOL_FROM_REGISTERS
#undef UNSPOOL_OF_BYTES
#undef UNSPOOL_OF_INTEGERS
#undef UNSPOOL_SIZE
#undef UNSPOOL_PRODUCT

}  // namespace unspool::gpu::ptx
