#include "backend/cpu/stages/delta_net_stage.h"

#include <algorithm>
#include <cmath>
#include <span>
#include <vector>

#include "backend/cpu/kv_cache/delta_state.h"

namespace unspool::cpu {
namespace {

/// A thread takes one key head of one span from its first token to its last, so the stage is a single pass.
class DeltaNet final : public Stage {
 public:
  DeltaNet(const fused::DeltaNet& net, WeightStore& weights)
      : input_(net.input),
        layer_(net.layer),
        shape_(net.shape),
        layout_(net, weights.panel_width()),
        gate_(net.gate),
        decay_rates_(weights.vector(net.decay_rates)),
        decay_biases_(weights.vector(net.decay_biases)),
        output_norm_{.width = shape_.value_size, .epsilon = net.epsilon, .gain = weights.vector(net.gain)},
        query_gain_(layout_.padded_keys, 1 / static_cast<float>(shape_.key_size)),
        key_gain_(layout_.padded_keys, 1 / std::sqrt(static_cast<float>(shape_.key_size))),
        taps_(std::size_t{1} * shape_.key_heads * layout_.taps * layout_.channels()) {
    const std::vector<float> by_channel = net.convolution.to_floats();
    std::vector<float> one_tap(shape_.channels());
    for (int tap = 0; tap < layout_.taps; ++tap) {
      for (std::size_t i = 0; i < one_tap.size(); ++i) one_tap[i] = by_channel[i * layout_.taps + tap];
      for (int head = 0; head < shape_.key_heads; ++head)
        gather_channels(one_tap.data(), head, &taps_[tap_start(head, tap)]);
    }
  }

  std::size_t scratch_floats(int /*rows*/, int threads) const override {
    return threads * stride_for(layout_.channels());
  }

  void run(Machine& machine, const RowRange& rows) override {
    const Batch& batch = machine.batch;
    machine.pool.run(static_cast<int>(batch.spans.size()) * shape_.key_heads, 1, [&](Share share) {
      const std::span channels(machine.scratch + share.thread * stride_for(layout_.channels()), layout_.channels());
      for (int item = share.begin; item < share.end; ++item) {
        const Span& span = batch.spans[item / shape_.key_heads];
        const int head = item % shape_.key_heads;
        const auto part_of = [&](int state) { return machine.cache.state(state, layer_) + head * layout_.floats(); };
        float* state = part_of(span.state);
        if (span.position == 0) std::fill_n(state, layout_.floats(), 0.F);
        auto snapshot = span.snapshots.begin();
        for (int offset = 0; offset < std::ssize(span.tokens); ++offset) {
          const int row = batch.first_rows[item / shape_.key_heads] + offset;
          advance(machine.kernels, {head, state, machine.values[input_].row(row), rows.output.row(row), channels});
          if (snapshot == span.snapshots.end() || snapshot->offset != offset) continue;
          std::copy_n(state, layout_.floats(), part_of(snapshot++->state));
        }
      }
    });
  }

 private:
  /// One token of one key head.
  struct Turn {
    int head;
    float* state;
    /// The token's whole rows.
    const float* input;
    float* output;
    /// Scratch.
    std::span<float> channels;
  };

  std::ptrdiff_t tap_start(std::ptrdiff_t head, int tap) const {
    return (head * layout_.taps + tap) * layout_.channels();
  }

  /// Lays out one key head's channels as DeltaState does, and leaves the padding alone.
  void gather_channels(const float* all, std::ptrdiff_t head, float* own) const {
    const float* keys = all + shape_.key_width();
    const float* values = keys + shape_.key_width();
    std::copy_n(all + head * shape_.key_size, shape_.key_size, own);
    std::copy_n(keys + head * shape_.key_size, shape_.key_size, own + layout_.key_channel());
    for (int i = 0; i < layout_.value_heads; ++i) {
      std::copy_n(values + (head * layout_.value_heads + i) * shape_.value_size, shape_.value_size,
                  own + layout_.value_channel(i));
    }
  }

  void advance(const Kernels& kernels, const Turn& turn) const {
    float* query = turn.channels.data();
    float* key = query + layout_.key_channel();
    std::ranges::fill(turn.channels, 0.F);
    gather_channels(turn.input, turn.head, turn.channels.data());
    kernels.convolve(turn.channels, layout_.taps, &taps_[tap_start(turn.head, 0)], turn.state);
    const float epsilon = 1e-6F / static_cast<float>(shape_.key_size);
    kernels.norm({query, query, shape_.key_size, /*centred=*/false, epsilon, query_gain_.data()});
    kernels.norm({key, key, shape_.key_size, /*centred=*/false, epsilon, key_gain_.data()});

    const float* gates = turn.input + shape_.channels();
    const float* b = gates + shape_.value_width();
    const float* a = b + shape_.value_heads;
    for (int i = 0; i < layout_.value_heads; ++i) {
      const std::ptrdiff_t head = std::ptrdiff_t{turn.head} * layout_.value_heads + i;
      const float biased = a[head] + decay_biases_[head];
      const float softplus = std::max(biased, 0.F) + std::log1p(std::exp(-std::abs(biased)));
      float* values = query + layout_.value_channel(i);
      kernels.delta_rule({.matrix = turn.state + layout_.matrix_start(i),
                          .key_size = shape_.key_size,
                          .padded_values = layout_.padded_values,
                          .query = query,
                          .key = key,
                          .values = values,
                          .decay = std::exp(-decay_rates_[head] * softplus),
                          .rate = 1 / (1 + std::exp(-b[head]))});
      NormTask norm = output_norm_;
      norm.input = norm.output = values;
      kernels.norm(norm);
      kernels.elementwise(
          {gates + head * shape_.value_size, turn.output + head * shape_.value_size, shape_.value_size, gate_, values});
    }
  }

  ValueId input_;
  int layer_;
  DeltaNetShape shape_;
  DeltaState layout_;
  Activation gate_;
  const float* decay_rates_;
  const float* decay_biases_;
  NormTask output_norm_;
  /// With these an RMS norm gives a key of unit length, and a query of that over sqrt(key_size).
  std::vector<float> query_gain_;
  std::vector<float> key_gain_;
  /// [key_heads, taps, channels].
  std::vector<float> taps_;
};

}  // namespace

std::unique_ptr<Stage> make_stage(const fused::DeltaNet& net, WeightStore& weights) {
  return std::make_unique<DeltaNet>(net, weights);
}

}  // namespace unspool::cpu
