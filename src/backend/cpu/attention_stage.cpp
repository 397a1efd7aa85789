#include "backend/cpu/attention_stage.h"

#include "backend/cpu/attender.h"
#include "backend/cpu/dense_stages.h"

namespace unspool::cpu {
namespace {

/// A stage that starts by projecting its input to heads, at the start of the scratch.
class HeadsStage : public Stage {
 public:
  std::size_t scratch_floats(int rows, int /*threads*/) const override { return rows * stride_; }

 protected:
  template <class Fused>
  HeadsStage(const Fused& fused, WeightStore& weights)
      : shape_(fused.shape),
        layer_(fused.layer),
        stride_(stride_for(static_cast<int>(fused.weight.rows()))),
        projection_(make_stage(fused::Linear{fused.input, fused.weight, fused.bias}, weights)) {}

  const AttentionShape& shape() const { return shape_; }

  MatrixView project(Machine& machine, int rows) const {
    const MatrixView projected{machine.scratch, stride_};
    projection_->run(machine, {0, rows, projected});
    return projected;
  }

  /// Caches the keys and then the values to which keys_of(row) points.
  template <class KeysOf>
  void cache_rows(Machine& machine, int rows, const KeysOf& keys_of) const {
    // Neighbouring tokens' keys share cache lines, so a thread takes a run of them.
    machine.pool.run(rows, kPageTokens / 2, [&](Share share) {
      for (int row = share.begin; row < share.end; ++row) {
        float* keys = keys_of(row);
        const int position = machine.batch.positions[row];
        const int page = machine.batch.own_keys[row].pages[position / kPageTokens];
        for (int head = 0; head < shape_.kv_heads; ++head) {
          const float* value = head_in(keys, shape_, shape_.kv_heads + head);
          machine.cache.head(layer_, shape_, head)
              .store(page, position % kPageTokens, head_in(keys, shape_, head), value);
        }
      }
    });
  }

 private:
  AttentionShape shape_;
  int layer_;
  std::ptrdiff_t stride_;
  std::unique_ptr<Stage> projection_;
};

class SelfAttention final : public HeadsStage {
 public:
  SelfAttention(const fused::SelfAttention& attention, WeightStore& weights)
      : HeadsStage(attention, weights),
        rotation_(attention.rotation),
        attender_(attention.shape, attention.layer, attention.locality) {
    if (const auto& norms = attention.head_norms) {
      query_norm_ = {.width = shape().head_size, .epsilon = norms->epsilon, .gain = weights.vector(norms->query_gain)};
      key_norm_ = {.width = shape().head_size, .epsilon = norms->epsilon, .gain = weights.vector(norms->key_gain)};
    }
  }

  std::size_t scratch_floats(int rows, int threads) const override {
    return HeadsStage::scratch_floats(rows, threads) + threads * attender_.thread_floats();
  }

  void run(Machine& machine, const RowRange& rows) override {
    const MatrixView projected = project(machine, rows.count);
    machine.rotary.prepare(rotation_, machine.batch.positions);
    cache_rows(machine, rows.count, [&](int row) {
      normalise_and_rotate(machine, row, projected.row(row));
      return head_in(projected.row(row), shape(), shape().heads);
    });
    attender_.run(machine, {machine.batch.own_keys, projected, rows.output, projected.row(rows.count)});
  }

 private:
  void normalise_and_rotate(const Machine& machine, int row, float* projected) const {
    for (int head = 0; head < shape().heads + shape().kv_heads; ++head) {
      NormTask norm = head < shape().heads ? query_norm_ : key_norm_;
      norm.input = norm.output = head_in(projected, shape(), head);
      if (norm.gain != nullptr) machine.kernels.norm(norm);
      machine.rotary.rotate(row, norm.output);
    }
  }

  /// These have no gain in a model without head norms.
  NormTask query_norm_;
  NormTask key_norm_;
  Rotation rotation_;
  Attender attender_;
};

class CacheSource final : public HeadsStage {
 public:
  CacheSource(const fused::CacheSource& source, WeightStore& weights) : HeadsStage(source, weights) {}

  void run(Machine& machine, const RowRange& rows) override {
    const MatrixView projected = project(machine, rows.count);
    cache_rows(machine, rows.count, [&](int row) { return projected.row(row); });
  }
};

class CrossAttention final : public HeadsStage {
 public:
  CrossAttention(const fused::CrossAttention& attention, WeightStore& weights)
      : HeadsStage(attention, weights), attender_(attention.shape, attention.layer) {}

  std::size_t scratch_floats(int rows, int threads) const override {
    return HeadsStage::scratch_floats(rows, threads) + threads * attender_.thread_floats();
  }

  void run(Machine& machine, const RowRange& rows) override {
    const MatrixView projected = project(machine, rows.count);
    attender_.run(machine, {machine.batch.source_keys, projected, rows.output, projected.row(rows.count)});
  }

 private:
  Attender attender_;
};

}  // namespace

std::unique_ptr<Stage> make_stage(const fused::SelfAttention& attention, WeightStore& weights) {
  return std::make_unique<SelfAttention>(attention, weights);
}

std::unique_ptr<Stage> make_stage(const fused::CacheSource& source, WeightStore& weights) {
  return std::make_unique<CacheSource>(source, weights);
}

std::unique_ptr<Stage> make_stage(const fused::CrossAttention& attention, WeightStore& weights) {
  return std::make_unique<CrossAttention>(attention, weights);
}

}  // namespace unspool::cpu
