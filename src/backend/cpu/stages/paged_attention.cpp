#include "backend/cpu/stages/paged_attention.h"

#include <algorithm>
#include <array>
#include <limits>
#include <utility>

namespace unspool::cpu {

PagedAttention::PagedAttention(const AttentionShape& shape, int layer, const Locality& locality)
    : shape_(shape),
      group_(shape.heads / shape.kv_heads),
      layer_(layer),
      window_(locality.window),
      sinks_(locality.sinks ? locality.sinks->to_floats()
                            : std::vector(shape.heads, -std::numeric_limits<float>::infinity())) {
  if (!locality.distance_bias) return;
  reach_ = static_cast<int>(locality.distance_bias->rows() / 2);
  const std::vector<float> table = locality.distance_bias->to_floats();
  for (int head = 0; head < shape.heads; ++head) {
    for (std::ptrdiff_t distance = -padded_reach(); distance <= padded_reach(); ++distance) {
      biases_.push_back(table[(reach_ + std::clamp<std::ptrdiff_t>(distance, -reach_, reach_)) * shape.heads + head]);
    }
  }
}

void PagedAttention::run(Machine& machine, const Operands& operands) {
  list_bundles(operands.keys, machine.pool.size());
  machine.pool.run(static_cast<int>(bundles_.size()), 1, [&](Share share) {
    for (int i = share.begin; i < share.end; ++i) attend(machine, operands, bundles_[i], share.thread);
  });
}

/// Bundles are as large as they can be while every thread still gets one. A head's latest queries see the most keys and
/// so cost the most; they come first.
void PagedAttention::list_bundles(std::span<const KeyRange> keys, int threads) {
  const auto rows = static_cast<int>(keys.size());
  const int size = std::min(kAttentionRows, ceil_div(rows * shape_.heads, threads));
  bundles_.clear();
  for (int row = 0; row < rows;) {
    const int first = row * group_;
    const int* pages = keys[row].pages;
    while (row < rows && keys[row].pages == pages) ++row;
    for (int head = 0; head < shape_.kv_heads; ++head) {
      for (int end = row * group_; end > first; end -= size) {
        const int queries = std::min(size, end - first);
        bundles_.push_back({head, end - queries, queries});
      }
    }
  }
}

void PagedAttention::attend(const Machine& machine, const Operands& operands, const Bundle& bundle, int thread) const {
  const HeadCache cache = machine.cache.head(layer_, shape_, bundle.kv_head);
  const MatrixView queries{operands.scratch + thread * thread_floats(), stride_for(shape_.head_size)};
  const MatrixView results = queries.from_row(kQueryRows);
  const auto row_at = [&](int i) { return (bundle.first_query + i) / group_; };
  const auto head_at = [&](int i) { return bundle.kv_head * group_ + (bundle.first_query + i) % group_; };
  const auto place_in = [&](MatrixView value, int i, int size) {
    return std::span(value.row(row_at(i)) + std::ptrdiff_t{head_at(i)} * size, size);
  };
  const std::ptrdiff_t width = cache.panel_width;
  if (cache.latent_size > 0)
    std::fill_n(queries.data, round_up(bundle.queries, cache.panel_width) * shape_.head_size, 0.F);

  std::array<Sight, kAttentionRows> sights;
  for (int i = 0; i < bundle.queries; ++i) {
    const int position = machine.batch.positions[row_at(i)];
    sights[i] = {.begin = window_ > 0 ? std::max(position + 1 - window_, 0) : 0,
                 .end = operands.keys[row_at(i)].end,
                 .position = position,
                 .bias = biases_.empty() ? nullptr : &biases_[head_at(i) * (2 * padded_reach() + 1) + padded_reach()],
                 .sink = sinks_[head_at(i)]};
    const std::span<const float> query = place_in(operands.queries, i, cache.value_size());
    if (cache.latent_size == 0) {
      std::ranges::copy(query, queries.row(i));
      continue;
    }
    std::ptrdiff_t at = i / width * width * shape_.head_size + i % width;
    const std::span<const float> rotated = place_in(operands.rotated_queries, i, shape_.head_size - cache.latent_size);
    for (const std::span<const float> part : {query, rotated}) {
      for (const float value : part) queries.data[std::exchange(at, at + width)] = value;
    }
  }
  machine.kernels.attend({.cache = cache,
                          .pages = operands.keys[row_at(0)].pages,
                          .scale = shape_.scale,
                          .reach = reach_,
                          .sights = std::span(sights).first(bundle.queries),
                          .queries = queries,
                          .output = results});
  for (int i = 0; i < bundle.queries; ++i) {
    std::copy_n(results.row(i), cache.value_size(), place_in(operands.output, i, cache.value_size()).begin());
  }
}

}  // namespace unspool::cpu
