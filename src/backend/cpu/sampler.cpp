#include "backend/cpu/sampler.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>
#include <numeric>
#include <vector>

#include "backend/sampling/noise.h"
#include "backend/sampling/row_rules.h"

namespace unspool::cpu {
namespace {

using Logits = std::span<const float>;
constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr std::uint32_t kSignBit = 0x80000000;

/// Orders as the floats do, with -0 equal to +0.
std::uint32_t key_of(float logit) {
  const auto bits = std::bit_cast<std::uint32_t>(logit + 0.F);
  return (bits & kSignBit) != 0 ? ~bits : bits | kSignBit;
}

float logit_of(std::uint32_t key) { return std::bit_cast<float>((key & kSignBit) != 0 ? key ^ kSignBit : ~key); }

template <class Visit>
void for_each_at_least(const Kernels& kernels, Logits logits, const float& floor, const Visit& visit) {
  for (TokenId token = 0; token < std::ssize(logits); ++token) {
    if (logits[token] < floor) token += kernels.find_at_least(logits.subspan(token), floor);
    if (token < std::ssize(logits)) visit(token);
  }
}

/// The logit at which amount(token), summed from the top over the logits at or above `floor`, first reaches
/// target_of(the whole sum). Each pass finds a few more of its key's bits. Integer sums agree from pass to pass.
template <class Amount, class Target>
float cutoff(const Kernels& kernels, Logits logits, float floor, const Amount& amount, const Target& target_of) {
  constexpr int kDigitBits = 11;
  std::uint32_t found = 0;
  std::uint64_t target = 0;
  for (int unknown = 32; unknown > 0;) {
    const int shift = std::max(unknown - kDigitBits, 0);
    std::array<std::uint64_t, 1 << kDigitBits> sums{};
    for_each_at_least(kernels, logits, floor, [&](TokenId token) {
      const std::uint32_t digit = (key_of(logits[token]) - found) >> shift;
      if (digit < 1U << (unknown - shift)) sums[digit] += amount(token);
    });
    if (unknown == 32) target = target_of(std::accumulate(sums.begin(), sums.end(), std::uint64_t{0}));
    std::uint32_t digit = sums.size() - 1;
    while (sums[digit] < target) target -= sums[digit--];
    found += digit << shift;
    unknown = shift;
    // The lowest key with these bits is a NaN's where they are -infinity's.
    floor = std::fmax(floor, logit_of(found));
  }
  return logit_of(found);
}

/// The smallest logit that passes top-k and then top-p.
float threshold(const Kernels& kernels, Logits logits, const float* weights, const SamplingParams& sampling) {
  float floor = -kInfinity;
  if (sampling.top_k > 0 && sampling.top_k < std::ssize(logits)) {
    floor = cutoff(
        kernels, logits, floor, [](TokenId) { return 1; }, [&](std::uint64_t) { return sampling.top_k; });
  }
  if (sampling.top_p < 1) {
    // The finest unit in which the whole mass cannot overflow.
    const float unit = std::ldexp(1.F, 62 - static_cast<int>(std::bit_width(logits.size())));
    floor = cutoff(
        kernels, logits, floor, [&](TokenId token) { return static_cast<std::int64_t>(weights[token] * unit); },
        [&](std::uint64_t mass) {
          return std::max<std::uint64_t>(1, std::llround(static_cast<double>(mass) * sampling.top_p));
        });
  }
  return floor;
}

}  // namespace

double SimdSampler::log_sum_exp(Values row) const {
  const float top = kernels_->largest(row);
  // A NaN or +infinity anywhere makes this NaN, and so does a top of -infinity.
  return top + std::log(kernels_->sum_exp(row, top));
}

void SimdSampler::write_logprobs(Values logits, double normaliser, std::span<float> row) const {
  kernels_->subtract(logits, normaliser, row.data());
}

std::vector<TokenId> SimdSampler::likeliest(Values row, int count) const {
  std::vector<TokenId> tokens;
  float floor = -kInfinity;
  for_each_at_least(*kernels_, row, floor, [&](TokenId token) {
    tokens.insert(std::ranges::find_if(tokens, [&](TokenId kept) { return row[kept] < row[token]; }), token);
    if (std::ssize(tokens) < count) return;
    tokens.resize(count);
    floor = std::nextafter(row[tokens.back()], kInfinity);
  });
  return tokens;
}

TokenId SimdSampler::select(Values row, const SamplingParams& sampling) const {
  const float top = kernels_->largest(row);
  TokenId best = kernels_->find_at_least(row, top);
  if (sampling.temperature == 0) return best;

  const float* weights = scratch_;
  kernels_->weigh(row, top, sampling.temperature, scratch_);
  float best_score = gumbel_noise(sampling.key, best);
  // exp(score) is at most weight / uniform_noise(), which rules out nearly every token without a logarithm.
  constexpr float kRoundingMargin = 0.999F;
  float bar = std::exp(best_score) * kRoundingMargin;
  const float floor = std::max(threshold(*kernels_, row, weights, sampling), min_p_floor(top, sampling));
  for_each_at_least(*kernels_, row, floor, [&](TokenId token) {
    if (weights[token] < bar * uniform_noise(sampling.key, token)) return;
    const float score = (row[token] - top) / sampling.temperature + gumbel_noise(sampling.key, token);
    if (score > best_score || (score == best_score && token < best)) {
      best = token;
      best_score = score;
      bar = std::exp(score) * kRoundingMargin;
    }
  });
  return best;
}

}  // namespace unspool::cpu
