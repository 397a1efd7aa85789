#include "backend/cpu/kv_cache/kv_cache.h"

#include <algorithm>
#include <type_traits>
#include <unordered_map>
#include <utility>
#include <variant>

#include "backend/cpu/kv_cache/delta_state.h"

namespace unspool::cpu {

KvCache::KvCache(const Plan& plan, const CacheGroups& groups, int panel_width) : panel_width_(panel_width) {
  const auto make_room = [&](Layer& layer, const AttentionShape& shape) {
    const HeadCache head{.head_size = shape.head_size, .panel_width = panel_width, .latent_size = layer.latent_size};
    layer.floats = std::max(layer.floats, shape.kv_heads * head.floats());
  };
  for (const CacheLayer& layer : plan.cache_layers) {
    layers_.push_back({.shape = {.kv_heads = layer.kv_heads, .head_size = layer.head_size},
                       .latent_size = layer.latent_size,
                       .is_windowed = groups.is_windowed(layer.window)});
    make_room(layers_.back(), layers_.back().shape);
  }
  const auto visit = [&]<class Fused>(const Fused& stage) {
    if constexpr (requires { stage.layer + stage.shape.kv_heads; }) {
      make_room(layers_.at(stage.layer), stage.shape);
    } else if constexpr (std::is_same_v<Fused, fused::DeltaNet>) {
      state_offsets_.push_back(states_.floats);
      states_.floats += stage.shape.key_heads * DeltaState(stage, panel_width).floats();
    }
  };
  for (const fused::Stage& stage : plan.stages) std::visit(visit, stage);
  for (Layer& layer : layers_) {
    std::size_t& end = (layer.is_windowed ? window_ : full_).floats;
    layer.offset = std::exchange(end, end + layer.floats);
  }
}

void KvCache::reserve(const KvCacheSize& size) {
  full_.data = memory_.emplace(size.bytes, "cache").floats();
  window_.data = full_.data + size.pages * full_.floats;
  states_.data = window_.data + size.window_pages * window_.floats;
}

HeadCache KvCache::head(int layer, const AttentionShape& shape, int kv_head) const {
  const Pool& pool = is_windowed(layer) ? window_ : full_;
  HeadCache cache{nullptr, pool.floats, shape.head_size, panel_width_, layers_[layer].latent_size};
  cache.in_first_page = pool.data + layers_[layer].offset + kv_head * cache.floats();
  return cache;
}

void KvCache::copy(const Step& step, const Step& plain, ThreadPool& pool) const {
  copy_pages(/*of_window=*/false, step, plain, pool);
  copy_pages(/*of_window=*/true, step, plain, pool);
  constexpr std::size_t kRun = 1 << 14;
  pool.run(plain.state_copies.empty() ? 0 : static_cast<int>(ceil_div(states_.floats, kRun)), 1, [&](Share share) {
    const std::size_t first = share.begin * kRun;
    const std::size_t count = std::min(share.end * kRun, states_.floats) - first;
    for (const auto& [from, to] : plain.state_copies) {
      if (from != to) std::copy_n(state(from, 0) + first, count, state(to, 0) + first);
    }
  });
}

/// The step's own copies are of whole pages. The rest make a search's beams continue their parents, and need only the
/// tokens before the beam's next.
void KvCache::copy_pages(bool of_window, const Step& step, const Step& plain, ThreadPool& pool) const {
  const std::vector<PageCopy>& copies = of_window ? plain.window_copies : plain.copies;
  const std::size_t whole_pages = (of_window ? step.window_copies : step.copies).size();
  std::unordered_map<int, int> tokens_in;
  if (copies.size() > whole_pages) {
    for (const Span& span : plain.spans) {
      tokens_in[(of_window ? span.window_pages : span.pages)[span.position / kPageTokens]] =
          span.position % kPageTokens;
    }
  }
  pool.run(copies.empty() ? 0 : static_cast<int>(layers_.size()), 1, [&](Share share) {
    for (int layer = share.begin; layer < share.end; ++layer) {
      if (is_windowed(layer) != of_window) continue;
      const AttentionShape& shape = layers_[layer].shape;
      for (std::size_t i = 0; i < copies.size(); ++i) {
        const auto [from, to] = copies[i];
        const int tokens = i < whole_pages ? kPageTokens : tokens_in.at(to);
        for (int kv_head = 0; from != to && kv_head < shape.kv_heads; ++kv_head) {
          head(layer, shape, kv_head).copy(from, to, tokens);
        }
      }
    }
  });
}

}  // namespace unspool::cpu
