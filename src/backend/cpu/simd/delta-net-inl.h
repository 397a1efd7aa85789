// The two parts of a gated delta net that carry a state. Both take one token at a time, in prefill too, so chunks and
// snapshots change no bit.

namespace unspool::cpu::HWY_NAMESPACE {

/// Each lane holds a channel. The division and exp of SiLU are the limit.
void convolve(std::span<float> channels, int taps, const float* weights, float* history) {
  const std::ptrdiff_t width = std::ssize(channels);
  for (std::ptrdiff_t i = 0; i < width; i += kLanes) {
    Vector later = load(&channels[i]);
    Vector sum = hn::Mul(later, load(weights + (taps - 1) * width + i));
    for (std::ptrdiff_t tap = taps - 2; tap >= 0; --tap) {
      const Vector earlier = load(history + tap * width + i);
      sum = hn::MulAdd(earlier, load(weights + tap * width + i), sum);
      store(later, history + tap * width + i);
      later = earlier;
    }
    store(activate(Activation::kSilu, sum), &channels[i]);
  }
}

/// Each lane holds a column of the matrix, and columns do not meet. A strip of them is read once to recall what the key
/// holds, and then, from the CPU cache, to be corrected and queried. Memory is the limit in decode.
void delta_rule(const DeltaRuleTask& shared_task) {
  constexpr std::ptrdiff_t kVectors = 4;
  constexpr std::ptrdiff_t kStrip = kVectors * kLanes;
  // A vector store may alias anything, so a copy keeps the task in registers.
  const DeltaRuleTask task = shared_task;
  const Vector decay = splat(task.decay);
  for (std::ptrdiff_t first = 0; first < task.padded_values; first += kStrip) {
    float* strip = task.matrix + first * task.key_size;
    std::array<Vector, kVectors> recalled;
#pragma GCC unroll 4
    for (Vector& sum : recalled) sum = splat(0);
    for (std::ptrdiff_t i = 0; i < task.key_size; ++i) {
#pragma GCC unroll 4
      for (std::ptrdiff_t v = 0; v < kVectors; ++v) {
        recalled[v] = hn::MulAdd(load(strip + i * kStrip + v * kLanes), splat(task.key[i]), recalled[v]);
      }
    }

    std::array<Vector, kVectors> deltas;
    std::array<Vector, kVectors> outputs;
#pragma GCC unroll 4
    for (std::ptrdiff_t v = 0; v < kVectors; ++v) {
      deltas[v] = hn::Mul(hn::NegMulAdd(decay, recalled[v], load(task.values + first + v * kLanes)), splat(task.rate));
      outputs[v] = splat(0);
    }
    for (std::ptrdiff_t i = 0; i < task.key_size; ++i) {
      const Vector key = splat(task.key[i]);
      const Vector query = splat(task.query[i]);
#pragma GCC unroll 4
      for (std::ptrdiff_t v = 0; v < kVectors; ++v) {
        float* place = strip + i * kStrip + v * kLanes;
        const Vector entry = hn::MulAdd(key, deltas[v], hn::Mul(decay, load(place)));
        store(entry, place);
        outputs[v] = hn::MulAdd(entry, query, outputs[v]);
      }
    }
#pragma GCC unroll 4
    for (std::ptrdiff_t v = 0; v < kVectors; ++v) store(outputs[v], task.values + first + v * kLanes);
  }
}

}  // namespace unspool::cpu::HWY_NAMESPACE
