#include "backend/cpu/stages/attention_stage.h"

#include <algorithm>
#include <vector>

#include "backend/cpu/stages/dense_stages.h"
#include "backend/cpu/stages/paged_attention.h"

namespace unspool::cpu {
namespace {

struct HeadsToCache {
  AttentionShape shape;
  int layer;
  int rows;
  MatrixView keys;
  MatrixView values;
};

/// Writes each row's keys and values to the KV cache. It first calls prepare(row, KV head).
template <class Prepare>
void cache_rows(Machine& machine, const HeadsToCache& heads, const Prepare& prepare) {
  // Neighbouring tokens' keys share CPU cache lines, so a thread takes a run of them.
  constexpr int kRun = kPageTokens / 2;
  const AttentionShape& shape = heads.shape;
  const std::vector<KeyRange>& ranges = machine.own_keys(heads.layer);
  machine.pool.run(ceil_div(heads.rows, kRun) * shape.kv_heads, ceil_div(kRun, heads.rows), [&](Share share) {
    for (int item = share.begin; item < share.end; ++item) {
      const int head = item % shape.kv_heads;
      const int first = item / shape.kv_heads * kRun;
      const HeadCache cache = machine.cache.head(heads.layer, shape, head);
      for (int row = first; row < std::min(first + kRun, heads.rows); ++row) {
        prepare(row, head);
        const int position = machine.batch.positions[row];
        cache.store(ranges[row].pages[position / kPageTokens], position % kPageTokens,
                    head_in(heads.keys.row(row), shape, head), head_in(heads.values.row(row), shape, head));
      }
    }
  });
}

void leave_as_is(int /*row*/, int /*kv_head*/) {}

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
        product_(make_stage(fused::Linear{fused.input, fused.weight, fused.bias}, weights)) {}

  const AttentionShape& shape() const { return shape_; }
  int layer() const { return layer_; }

  MatrixView project(Machine& machine, int rows) const {
    const MatrixView projected{machine.scratch, stride_};
    product_->run(machine, {.count = rows, .output = projected});
    return projected;
  }

  /// Writes each row's keys and values, which start the row in that order. It first calls prepare(row, KV head).
  template <class Prepare>
  void cache_projected(Machine& machine, int rows, MatrixView keys, const Prepare& prepare) const {
    const MatrixView values{head_in(keys.data, shape_, shape_.kv_heads), keys.stride};
    cache_rows(machine, {shape_, layer_, rows, keys, values}, prepare);
  }

 private:
  AttentionShape shape_;
  int layer_;
  std::ptrdiff_t stride_;
  std::unique_ptr<Stage> product_;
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
      value_norm_ = {.width = shape().head_size, .epsilon = norms->epsilon, .gain = weights.vector(norms->value_gain)};
    }
  }

  std::size_t scratch_floats(int rows, int threads) const override {
    return HeadsStage::scratch_floats(rows, threads) + threads * paged_attention_.thread_floats();
  }

  void run(Machine& machine, const RowRange& rows) override {
    const MatrixView projected = project(machine, rows.count);
    const RotaryTable& table = machine.rotary.prepare(rotation_, machine.batch);
    const int group = shape().heads / shape().kv_heads;
    const MatrixView keys{head_in(projected.data, shape(), shape().heads), projected.stride};
    cache_projected(machine, rows.count, keys, [&](int row, int kv_head) {
      for (int head = kv_head * group; head < (kv_head + 1) * group; ++head) {
        table.rotate(machine.kernels, row, normalise(machine, query_norm_, head_in(projected.row(row), shape(), head)));
      }
      table.rotate(machine.kernels, row, normalise(machine, key_norm_, head_in(keys.row(row), shape(), kv_head)));
      normalise(machine, value_norm_, head_in(keys.row(row), shape(), shape().kv_heads + kv_head));
    });
    paged_attention_.run(machine, {machine.own_keys(layer()), projected, rows.output, projected.row(rows.count)});
  }

 private:
  static float* normalise(const Machine& machine, NormTask norm, float* head) {
    norm.input = norm.output = head;
    if (norm.gain != nullptr) machine.kernels.norm(norm);
    return head;
  }

  /// These have no gain in a model without head norms.
  NormTask query_norm_;
  NormTask key_norm_;
  NormTask value_norm_;
  Rotation rotation_;
  PagedAttention paged_attention_;
};

class CacheSource final : public HeadsStage {
 public:
  CacheSource(const fused::CacheSource& source, WeightStore& weights) : HeadsStage(source, weights) {}

  void run(Machine& machine, const RowRange& rows) override {
    cache_projected(machine, rows.count, project(machine, rows.count), leave_as_is);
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

class CacheHeads final : public Stage {
 public:
  explicit CacheHeads(const fused::CacheHeads& heads) : heads_(heads) {}

  void run(Machine& machine, const RowRange& rows) override {
    cache_rows(machine,
               {heads_.shape, heads_.layer, rows.count, machine.values[heads_.key], machine.values[heads_.value]},
               leave_as_is);
  }

 private:
  fused::CacheHeads heads_;
};

class Attend final : public Stage {
 public:
  explicit Attend(const fused::Attend& attend)
      : input_(attend.input),
        layer_(attend.layer),
        is_cross_(attend.is_cross),
        paged_attention_(attend.shape, attend.layer, attend.locality) {}

  std::size_t scratch_floats(int /*rows*/, int threads) const override {
    return threads * paged_attention_.thread_floats();
  }

  void run(Machine& machine, const RowRange& rows) override {
    paged_attention_.run(machine, {is_cross_ ? machine.batch.source_keys : machine.own_keys(layer_),
                                   machine.values[input_], rows.output, machine.scratch});
  }

 private:
  ValueId input_;
  int layer_;
  bool is_cross_;
  PagedAttention paged_attention_;
};

/// Attention with one KV head, whose key is the latent and then the rotated key.
class LatentAttention final : public Stage {
 public:
  LatentAttention(const fused::LatentAttention& attention, const CacheLayer& layer)
      : stage_(attention),
        shape_{attention.heads, 1, layer.head_size, attention.scale},
        latent_size_(layer.latent_size),
        paged_attention_(shape_, attention.layer) {}

  std::size_t scratch_floats(int rows, int threads) const override {
    return rows * stride_for(shape_.head_size) + threads * paged_attention_.thread_floats();
  }

  void run(Machine& machine, const RowRange& rows) override {
    const MatrixView keys{machine.scratch, stride_for(shape_.head_size)};
    cache_rows(machine, {shape_, stage_.layer, rows.count, keys, keys}, [&](int row, int /*kv_head*/) {
      float* rotated = std::copy_n(machine.values[stage_.latent].row(row), latent_size_, keys.row(row));
      std::copy_n(machine.values[stage_.rotated_key].row(row), shape_.head_size - latent_size_, rotated);
    });
    paged_attention_.run(machine, {machine.batch.own_keys, machine.values[stage_.query], rows.output,
                                   keys.row(rows.count), machine.values[stage_.rotated_query]});
  }

 private:
  fused::LatentAttention stage_;
  AttentionShape shape_;
  int latent_size_;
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

std::unique_ptr<Stage> make_stage(const fused::CacheHeads& heads, WeightStore& /*weights*/) {
  return std::make_unique<CacheHeads>(heads);
}

std::unique_ptr<Stage> make_stage(const fused::Attend& attend, WeightStore& /*weights*/) {
  return std::make_unique<Attend>(attend);
}

std::unique_ptr<Stage> make_stage(const fused::LatentAttention& attention, const CacheLayer& layer) {
  return std::make_unique<LatentAttention>(attention, layer);
}

}  // namespace unspool::cpu
