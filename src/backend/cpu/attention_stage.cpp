#include "backend/cpu/attention_stage.h"

#include <algorithm>
#include <array>
#include <vector>

#include "backend/cpu/dense_stages.h"

namespace unspool::cpu {
namespace {

class SelfAttention final : public Stage {
 public:
  SelfAttention(const fused::SelfAttention& attention, WeightStore& weights, Machine& machine)
      : projection_(make_stage(fused::Linear{attention.input, attention.weight, attention.bias}, weights)),
        shape_(attention.shape),
        group_(shape_.heads / shape_.kv_heads),
        width_(static_cast<int>(attention.weight.rows())),
        rotation_(attention.rotation),
        page_offset_(machine.page_floats) {
    machine.page_floats += shape_.kv_heads * layout(machine).floats();
  }

  /// The projections, and then each thread's queries and results.
  std::size_t scratch_floats(int rows, int threads) const override {
    return rows * stride_for(width_) + threads * thread_floats();
  }

  void run(Machine& machine, const RowRange& rows) override {
    const MatrixView projected{machine.scratch, stride_for(width_)};
    projection_->run(machine, {0, rows.count, projected});

    machine.rotary.prepare(rotation_, machine.batch.positions);
    // Neighbouring tokens' keys share cache lines, so a thread takes a run of them.
    machine.pool.run(rows.count, kPageTokens / 2, [&](Share share) {
      for (int row = share.begin; row < share.end; ++row) rotate_and_store(machine, row, projected.row(row));
    });

    list_bundles(machine);
    machine.pool.run(static_cast<int>(bundles_.size()), 1, [&](Share share) {
      float* scratch = projected.row(rows.count) + share.thread * thread_floats();
      for (int i = share.begin; i < share.end; ++i) attend(machine, bundles_[i], projected, rows.output, scratch);
    });
  }

 private:
  /// Queries of one span and one key-value head. Query q is member q % group_ of the head's group, in row q / group_.
  struct Bundle {
    int kv_head;
    int first_query;
    int queries;
  };

  std::ptrdiff_t thread_floats() const { return 2 * stride_for(shape_.head_size) * kAttentionRows; }
  float* head_in(float* row, int head) const { return row + std::ptrdiff_t{head} * shape_.head_size; }

  HeadCache layout(const Machine& machine) const {
    return {nullptr, machine.page_floats, shape_.head_size, machine.kernels.panel_width};
  }

  HeadCache cache_of(const Machine& machine, int kv_head) const {
    HeadCache cache = layout(machine);
    cache.in_first_page = machine.cache + page_offset_ + kv_head * cache.floats();
    return cache;
  }

  void rotate_and_store(const Machine& machine, int row, float* projected) const {
    for (int head = 0; head < shape_.heads + shape_.kv_heads; ++head) {
      machine.rotary.rotate(row, head_in(projected, head));
    }
    const int position = machine.batch.positions[row];
    const int page = machine.batch.spans[row]->pages[position / kPageTokens];
    for (int head = 0; head < shape_.kv_heads; ++head) {
      const float* key = head_in(projected, shape_.heads + head);
      const float* value = head_in(projected, shape_.heads + shape_.kv_heads + head);
      cache_of(machine, head).store(page, position % kPageTokens, key, value);
    }
  }

  /// Bundles are as large as leaves one for each thread. A head's latest queries, which cost the most, come first.
  void list_bundles(const Machine& machine) {
    const int rows = machine.batch.count(Rows::kTokens);
    const int size = std::min(kAttentionRows, ceil_div(rows * shape_.heads, machine.pool.size()));
    bundles_.clear();
    for (int row = 0; row < rows;) {
      const int first = row * group_;
      row += static_cast<int>(machine.batch.spans[row]->tokens.size());
      for (int head = 0; head < shape_.kv_heads; ++head) {
        for (int end = row * group_; end > first; end -= size) {
          const int queries = std::min(size, end - first);
          bundles_.push_back({head, end - queries, queries});
        }
      }
    }
  }

  void attend(const Machine& machine, const Bundle& bundle, MatrixView projected, MatrixView output,
              float* scratch) const {
    const MatrixView queries{scratch, stride_for(shape_.head_size)};
    const MatrixView results = queries.from_row(kAttentionRows);
    const auto row_of = [&](int i) { return (bundle.first_query + i) / group_; };
    const auto place_in = [&](MatrixView value, int i) {
      return head_in(value.row(row_of(i)), bundle.kv_head * group_ + (bundle.first_query + i) % group_);
    };

    std::array<int, kAttentionRows> lengths{};
    for (int i = 0; i < bundle.queries; ++i) {
      lengths[i] = machine.batch.positions[row_of(i)] + 1;
      std::copy_n(place_in(projected, i), shape_.head_size, queries.row(i));
    }
    machine.kernels.attend({.cache = cache_of(machine, bundle.kv_head),
                            .pages = machine.batch.spans[row_of(0)]->pages.data(),
                            .scale = shape_.scale,
                            .lengths = std::span(lengths).first(bundle.queries),
                            .queries = queries,
                            .output = results});
    for (int i = 0; i < bundle.queries; ++i) std::copy_n(results.row(i), shape_.head_size, place_in(output, i));
  }

  std::unique_ptr<Stage> projection_;
  AttentionShape shape_;
  /// Query heads for each key-value head.
  int group_;
  /// Of the projection.
  int width_;
  Rotation rotation_;
  std::size_t page_offset_;
  std::vector<Bundle> bundles_;
};

}  // namespace

std::unique_ptr<Stage> make_stage(const fused::SelfAttention& attention, WeightStore& weights, Machine& machine) {
  return std::make_unique<SelfAttention>(attention, weights, machine);
}

}  // namespace unspool::cpu
