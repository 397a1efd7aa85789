#pragma once

#include "backend/cuda/kernels/activation.cuh"
#include "backend/cuda/kernels/experts/experts.h"
#include "unspool/gpu/warp/collectives.cuh"

namespace unspool::cuda {

/// One warp's choice of a token's experts. A lane ranks every 32nd expert. Whatever the logits hold, it names distinct
/// experts that exist. The logits are read past the L1 cache, so a kernel may route while an earlier one still runs.
class Router {
 public:
  struct Choice {
    int expert;
    float weight;
  };

  __device__ __forceinline__ Router(const RouterParams& params, int row)
      : p_(params), logits_(row_of(params.logits, row, padded(params.experts + (params.gated_shared ? 1 : 0)))) {
    rank(~0U);
    if (p_.groups > 1) rank(best_groups());
  }

  /// The expert in one of the chosen slots. Call this or choose(), once.
  __device__ __forceinline__ int expert_in(int slot) {
    int expert = 0;
#pragma unroll 1
    for (int i = 0; i <= slot; ++i) expert = take_best().expert;
    return expert;
  }

  /// Gives lane i the expert and the weight of slot i.
  __device__ __forceinline__ Choice choose() {
    const int lane = gpu::lane_index();
    int expert = 0;
#pragma unroll 1
    for (int slot = 0; slot < p_.chosen; ++slot) {
      const int best = take_best().expert;
      if (slot == lane) expert = best;
    }
    const float own = logit(expert);
    const float top = gpu::value_of_lane(own, 0);
    const auto power = [&](float value) { return ptx::fast_exp2((value - top) * kLog2E); };
    const float score = lane >= p_.chosen ? 0 : p_.sigmoids ? sigmoid(own) : power(own);
    float sum = score;
    if (!p_.renormalise) {
      sum = 0;
      for (int other = lane; other < p_.experts; other += gpu::kWarpSize) sum += power(logit(other));
    }
    sum = gpu::warp_reduce(sum, gpu::Sum{});
    if (lane >= p_.chosen) return {p_.experts, p_.gated_shared ? sigmoid(logit(p_.experts)) : 1};
    const float share = p_.sigmoids && !p_.renormalise ? 1 : ptx::fast_reciprocal(sum + 1e-20F);
    return {expert, score * share * p_.scale * (p_.expert_scales != nullptr ? p_.expert_scales[expert] : 1)};
  }

 private:
  static constexpr int kEach = kMaxExperts / gpu::kWarpSize;
  static constexpr std::uint32_t kSign = 0x80000000;
  /// Below the key of any number.
  static constexpr std::uint32_t kAbsent = 0;

  struct Best {
    std::uint32_t key;
    int expert;
  };

  __device__ static int own_expert(int i) { return i * gpu::kWarpSize + gpu::lane_index(); }
  __device__ float logit(int expert) const { return ptx::load_coherent(logits_ + expert); }

  /// Keys sort as their numbers do. Adding 0 makes the two zeros equal.
  __device__ static std::uint32_t key_of(float number) {
    const std::uint32_t bits = __float_as_uint(number + 0.0F);
    return max((bits & kSign) != 0 ? ~bits : bits | kSign, kAbsent + 1);
  }
  __device__ static float number_of(std::uint32_t key) {
    return __uint_as_float((key & kSign) != 0 ? key ^ kSign : ~key);
  }

  /// Makes the keys of the experts in the groups whose bits are set.
  __device__ __forceinline__ void rank(std::uint32_t groups) {
    float merits[kEach];
#pragma unroll
    for (int i = 0; i < kEach; ++i) merits[i] = own_expert(i) < p_.experts ? logit(own_expert(i)) : 0;
#pragma unroll
    for (int i = 0; i < kEach; ++i) {
      keys_[i] = kAbsent;
      if (own_expert(i) >= p_.experts) continue;
      if (groups != ~0U && (groups >> own_expert(i) / (p_.experts / p_.groups) & 1) == 0) continue;
      if (p_.sigmoids) merits[i] = sigmoid(merits[i]) + (p_.choice_bias != nullptr ? p_.choice_bias[own_expert(i)] : 0);
      keys_[i] = key_of(merits[i]);
    }
  }

  /// Removes the best of the experts from `first` up to `end`, and among equals the lowest.
  __device__ __forceinline__ Best take_best(int first = 0, int end = kMaxExperts) {
    Best own{kAbsent, 0};
#pragma unroll
    for (int i = 0; i < kEach; ++i) {
      if (keys_[i] > own.key && own_expert(i) >= first && own_expert(i) < end) own = {keys_[i], own_expert(i)};
    }
    const std::uint32_t key = ptx::warp_max(own.key);
    const int expert = kMaxExperts - static_cast<int>(ptx::warp_max(own.key == key ? kMaxExperts - own.expert : 0));
#pragma unroll
    for (int i = 0; i < kEach; ++i) keys_[i] = own_expert(i) == expert ? kAbsent : keys_[i];
    return {key, expert};
  }

  /// A bit for each eligible group. It uses up the keys.
  __device__ __forceinline__ std::uint32_t best_groups() {
    const int size = p_.experts / p_.groups;
    float sum = 0;
#pragma unroll 1
    for (int i = 0; i < 2 * p_.groups; ++i) {
      const float merit = number_of(take_best(i / 2 * size, (i / 2 + 1) * size).key);
      if (i / 2 == gpu::lane_index()) sum += merit;
    }
    const std::uint32_t own = key_of(sum);
    int better = 0;
#pragma unroll 1
    for (int group = 0; group < p_.groups; ++group) {
      const std::uint32_t other = ptx::shuffle(own, group);
      if (other > own || (other == own && group < gpu::lane_index())) ++better;
    }
    return ptx::ballot(gpu::lane_index() < p_.groups && better < p_.chosen_groups);
  }

  const RouterParams& p_;
  const float* logits_;
  std::uint32_t keys_[kEach];
};

}  // namespace unspool::cuda
