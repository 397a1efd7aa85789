#pragma once

#include "unspool/gpu/ptx/hopper.cuh"
#include "unspool/gpu/warp/collectives.cuh"

namespace unspool::gpu::wgmma {

inline constexpr int kGroupThreads = 4 * kWarpSize;
/// The swizzle needs a start at a multiple of this, so a kernel asks for so much more shared memory.
inline constexpr int kAlignment = 1024;

__device__ __forceinline__ int alignment_gap() { return -static_cast<int>(ptx::shared_base()) & (kAlignment - 1); }

/// The warp's index. The shuffle tells the compiler that all lanes have the same, and it then keeps what follows from
/// it in the uniform registers from which products and copies take their operands.
__device__ __forceinline__ int uniform_warp_index() { return static_cast<int>(ptx::shuffle(warp_index(), 0)); }

/// One thread's position in a ring of stages in shared memory, which TMA fills. Each stage has two mbarriers: consumers
/// wait for "full", and the producer for "free".
class Ring {
 public:
  static constexpr int kBarrierBytes = 16;

  __device__ Ring(ptx::SharedAddress first_stage, int stage_bytes, int stages, ptx::SharedAddress barriers)
      : stage_(first_stage), full_(barriers), stage_bytes_(stage_bytes), stages_(stages), left_(stages) {}

  /// One thread calls this, before ptx::publish_barriers(). A stage is full, and free, after so many arrivals.
  __device__ __forceinline__ void init(int producers, int consumers) const {
#pragma unroll 1
    for (int stage = 0; stage < stages_; ++stage) {
      ptx::init_barrier(full() + stage * kBarrierBytes, producers);
      ptx::init_barrier(free() + stage * kBarrierBytes, consumers);
    }
  }

  __device__ ptx::SharedAddress stage() const { return stage_; }
  __device__ ptx::SharedAddress full() const { return full_; }
  __device__ ptx::SharedAddress free() const { return full_ + 8; }
  __device__ void await_full() const { ptx::await_phase(full(), parity_); }
  __device__ void await_free() const { ptx::await_phase(free(), parity_ ^ 1); }

  __device__ __forceinline__ void advance() {
    const bool wraps = --left_ == 0;
    stage_ += wraps ? (1 - stages_) * stage_bytes_ : stage_bytes_;
    full_ += wraps ? (1 - stages_) * kBarrierBytes : kBarrierBytes;
    left_ = wraps ? stages_ : left_;
    parity_ ^= wraps ? 1 : 0;
  }

 private:
  ptx::SharedAddress stage_;
  ptx::SharedAddress full_;
  int stage_bytes_;
  int stages_;
  int left_;
  int parity_ = 0;
};

/// A whole warp's one arrival, in its own block.
__device__ __forceinline__ void arrive_as_warp(ptx::SharedAddress barrier) {
  if (lane_index() == 0) ptx::arrive(barrier);
}

}  // namespace unspool::gpu::wgmma
