#pragma once

#include "backend/cuda/kernels/activation.cuh"
#include "backend/cuda/kernels/experts/experts.h"
#include "unspool/gpu/warp/collectives.cuh"

namespace unspool::cuda {

/// One warp's choice of a token's experts. Whatever the logits hold, it names distinct experts that exist. They are
/// read past the L1 cache, so a kernel may route while an earlier one still runs.
class Router {
 public:
  struct Choice {
    int expert;
    float weight;
  };

  __device__ __forceinline__ Router(const RouterParams& params, int row)
      : p_(params), logits_(row_of(params.logits, row, padded(params.experts + (params.gated_shared ? 1 : 0)))) {}

  /// Gives lane i the expert of slot i, for the first `slots` of the chosen ones, and the other lanes expert 0.
  __device__ __forceinline__ int rank(int slots) const {
    // Decoding waits for this, so it should do no more than the model needs.
    if (p_.experts <= 4 * gpu::kWarpSize) return Ranking<4>(*this).best(slots);
    if (p_.experts <= 8 * gpu::kWarpSize) return Ranking<8>(*this).best(slots);
    return Ranking<kMaxExperts / gpu::kWarpSize>(*this).best(slots);
  }

  /// Gives lane i the expert and the weight of slot i.
  __device__ __forceinline__ Choice choose() const {
    const int lane = gpu::lane_index();
    const int expert = rank(p_.chosen);
    const float own = ptx::load_coherent(logits_ + (lane >= p_.chosen && p_.gated_shared ? p_.experts : expert));
    const float scale = p_.scale * (p_.expert_scales != nullptr ? p_.expert_scales[expert] : 1);
    const float top = gpu::value_of_lane(own, 0);
    const auto power = [&](float value) { return ptx::fast_exp2((value - top) * kLog2E); };
    const float score = lane >= p_.chosen ? 0 : p_.sigmoids ? sigmoid(own) : power(own);
    float sum = p_.renormalise ? score : 0;
    for (int other = lane; !p_.renormalise && other < p_.experts; other += gpu::kWarpSize) {
      sum += power(ptx::load_coherent(logits_ + other));
    }
    sum = gpu::warp_reduce(sum, gpu::Sum{});
    if (lane >= p_.chosen) return {p_.experts, p_.gated_shared ? sigmoid(own) : 1};
    return {expert, score * (p_.sigmoids && !p_.renormalise ? 1 : ptx::fast_reciprocal(sum + 1e-20F)) * scale};
  }

 private:
  static constexpr std::uint32_t kSign = 0x80000000;
  /// Below the key of any number.
  static constexpr std::uint32_t kAbsent = 0;

  /// Keys sort as their numbers do. Adding 0 makes the two zeros equal.
  __device__ static std::uint32_t key_of(float number) {
    const std::uint32_t bits = __float_as_uint(number + 0.0F);
    return max((bits & kSign) != 0 ? ~bits : bits | kSign, kAbsent + 1);
  }
  __device__ static float number_of(std::uint32_t key) {
    return __uint_as_float((key & kSign) != 0 ? key ^ kSign : ~key);
  }

  /// The keys of the experts that are left, of which a lane has kEach consecutive ones.
  template <int kEach>
  class Ranking {
   public:
    __device__ __forceinline__ explicit Ranking(const Router& router) {
      const RouterParams& p = router.p_;
      float merits[kEach];
      // Rows of logits and the biases are padded, so four values can be loaded wherever the first exists.
#pragma unroll
      for (int i = 0; i < kEach; i += 4) {
        const int first = expert_at(i) < p.experts ? expert_at(i) : 0;
        float4 four = ptx::load_coherent(reinterpret_cast<const float4*>(router.logits_ + first));
        const float4 bias = p.choice_bias != nullptr ? load4(p.choice_bias + first) : float4{};
        if (p.sigmoids) four = float4{sigmoid(four.x), sigmoid(four.y), sigmoid(four.z), sigmoid(four.w)} + bias;
        merits[i] = four.x;
        merits[i + 1] = four.y;
        merits[i + 2] = four.z;
        merits[i + 3] = four.w;
      }
#pragma unroll
      for (int i = 0; i < kEach; ++i) keys_[i] = expert_at(i) < p.experts ? key_of(merits[i]) : kAbsent;
      if (p.groups > 1) keep_best_groups(p);
    }

    __device__ __forceinline__ int best(int slots) {
      int own = 0;
#pragma unroll 1
      for (int slot = 0; slot < slots; ++slot) {
        const int expert = take_best().expert;
        if (slot == gpu::lane_index()) own = expert;
      }
      return own;
    }

   private:
    struct Best {
      std::uint32_t key;
      int expert;
    };

    __device__ static int expert_at(int i) { return gpu::lane_index() * kEach + i; }

    /// Removes the best, and among equals the lowest.
    __device__ __forceinline__ Best take_best() {
      std::uint32_t own = keys_[0];
#pragma unroll
      for (int i = 1; i < kEach; ++i) own = max(own, keys_[i]);
      const std::uint32_t key = ptx::warp_max(own);
      int index = 0;
#pragma unroll
      for (int i = kEach - 1; i >= 0; --i) index = keys_[i] == own ? i : index;
      const int winner = __ffs(ptx::ballot(own == key)) - 1;
#pragma unroll
      for (int i = 0; i < kEach; ++i) keys_[i] = winner == gpu::lane_index() && i == index ? kAbsent : keys_[i];
      return {key, gpu::value_of_lane(expert_at(index), winner)};
    }

    __device__ __forceinline__ void keep_only(int first, int end) {
#pragma unroll
      for (int i = 0; i < kEach; ++i) keys_[i] = expert_at(i) >= first && expert_at(i) < end ? keys_[i] : kAbsent;
    }

    __device__ __forceinline__ void keep_best_groups(const RouterParams& p) {
      const int size = p.experts / p.groups;
      std::uint32_t own = kAbsent;
#pragma unroll 1
      for (int group = 0; group < p.groups; ++group) {
        Ranking members = *this;
        members.keep_only(group * size, (group + 1) * size);
        const float first = number_of(members.take_best().key);
        const std::uint32_t sum = key_of(first + number_of(members.take_best().key));
        if (group == gpu::lane_index()) own = sum;
      }
#pragma unroll 1
      for (int group = 0; group < p.groups; ++group) {
        const std::uint32_t sum = ptx::shuffle(own, group);
        if (__popc(ptx::ballot(own > sum || (own == sum && gpu::lane_index() < group))) < p.chosen_groups) continue;
#pragma unroll
        for (int i = 0; i < kEach; ++i) {
          if (expert_at(i) >= group * size && expert_at(i) < (group + 1) * size) keys_[i] = kAbsent;
        }
      }
    }

    std::uint32_t keys_[kEach];
  };

  const RouterParams& p_;
  const float* logits_;
};

}  // namespace unspool::cuda
