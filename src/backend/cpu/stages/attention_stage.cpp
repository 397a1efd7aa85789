#include "backend/cpu/stages/attention_stage.h"

#include <algorithm>

#include "backend/cpu/stages/dense_stages.h"
#include "backend/cpu/stages/paged_attention.h"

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

  /// Writes each row's keys and values, which start the row in that order, to the KV cache. It first calls prepare(row,
  /// KV head).
  template <class Prepare>
  void cache_rows(Machine& machine, int rows, MatrixView keys, const Prepare& prepare) const {
    // Neighbouring tokens' keys share CPU cache lines, so a thread takes a run of them.
    constexpr int kRun = kPageTokens / 2;
    const int heads = shape_.kv_heads;
    machine.pool.run(ceil_div(rows, kRun) * heads, ceil_div(kRun, rows), [&](Share share) {
      for (int item = share.begin; item < share.end; ++item) {
        const int head = item % heads;
        const int first = item / heads * kRun;
        const HeadCache cache = machine.cache.head(layer_, shape_, head);
        for (int row = first; row < std::min(first + kRun, rows); ++row) {
          prepare(row, head);
          const int position = machine.batch.positions[row];
          cache.store(machine.batch.own_keys[row].pages[position / kPageTokens], position % kPageTokens,
                      head_in(keys.row(row), shape_, head), head_in(keys.row(row), shape_, heads + head));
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
        paged_attention_(attention.shape, attention.layer, attention.locality) {
    if (const auto& norms = attention.head_norms) {
      query_norm_ = {.width = shape().head_size, .epsilon = norms->epsilon, .gain = weights.vector(norms->query_gain)};
      key_norm_ = {.width = shape().head_size, .epsilon = norms->epsilon, .gain = weights.vector(norms->key_gain)};
    }
  }

  std::size_t scratch_floats(int rows, int threads) const override {
    return HeadsStage::scratch_floats(rows, threads) + threads * paged_attention_.thread_floats();
  }

  void run(Machine& machine, const RowRange& rows) override {
    const MatrixView projected = project(machine, rows.count);
    machine.rotary.prepare(rotation_, machine.batch.positions);
    const int group = shape().heads / shape().kv_heads;
    const MatrixView keys{head_in(projected.data, shape(), shape().heads), projected.stride};
    cache_rows(machine, rows.count, keys, [&](int row, int kv_head) {
      for (int head = kv_head * group; head < (kv_head + 1) * group; ++head) {
        normalise_and_rotate(machine, row, query_norm_, head_in(projected.row(row), shape(), head));
      }
      normalise_and_rotate(machine, row, key_norm_, head_in(keys.row(row), shape(), kv_head));
    });
    paged_attention_.run(machine, {machine.batch.own_keys, projected, rows.output, projected.row(rows.count)});
  }

 private:
  static void normalise_and_rotate(const Machine& machine, int row, NormTask norm, float* head) {
    norm.input = norm.output = head;
    if (norm.gain != nullptr) machine.kernels.norm(norm);
    machine.rotary.rotate(machine.kernels, row, head);
  }

  /// These have no gain in a model without head norms.
  NormTask query_norm_;
  NormTask key_norm_;
  Rotation rotation_;
  PagedAttention paged_attention_;
};

class CacheSource final : public HeadsStage {
 public:
  CacheSource(const fused::CacheSource& source, WeightStore& weights) : HeadsStage(source, weights) {}

  void run(Machine& machine, const RowRange& rows) override {
    cache_rows(machine, rows.count, project(machine, rows.count), [](int /*row*/, int /*kv_head*/) {});
  }
};

class CrossAttention final : public HeadsStage {
 public:
  CrossAttention(const fused::CrossAttention& attention, WeightStore& weights)
      : HeadsStage(attention, weights), paged_attention_(attention.shape, attention.layer) {}

  std::size_t scratch_floats(int rows, int threads) const override {
    return HeadsStage::scratch_floats(rows, threads) + threads * paged_attention_.thread_floats();
  }

  void run(Machine& machine, const RowRange& rows) override {
    const MatrixView projected = project(machine, rows.count);
    paged_attention_.run(machine, {machine.batch.source_keys, projected, rows.output, projected.row(rows.count)});
  }

 private:
  PagedAttention paged_attention_;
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
