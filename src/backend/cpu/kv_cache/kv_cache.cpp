#include "backend/cpu/kv_cache/kv_cache.h"

#include <algorithm>
#include <variant>

namespace unspool::cpu {

KvCache::KvCache(const Plan& plan, int panel_width) : panel_width_(panel_width) {
  const auto make_room = [&](const auto& stage) {
    if constexpr (requires { stage.layer + stage.shape.kv_heads; }) {
      if (stage.layer >= layers()) layers_.resize(stage.layer + 1);
      Layer& layer = layers_[stage.layer];
      const HeadCache head{.head_size = stage.shape.head_size, .panel_width = panel_width};
      layer.floats = std::max(layer.floats, stage.shape.kv_heads * head.floats());
      layer.shape = stage.shape;
    }
  };
  for (const fused::Stage& stage : plan.stages) std::visit(make_room, stage);
  for (Layer& layer : layers_) {
    layer.offset = page_floats_;
    page_floats_ += layer.floats;
  }
}

HeadCache KvCache::head(int layer, const AttentionShape& shape, int kv_head) const {
  HeadCache cache{nullptr, page_floats_, shape.head_size, panel_width_};
  // NOLINTNEXTLINE(bugprone-unchecked-optional-access)
  cache.in_first_page = memory_->floats() + layers_[layer].offset + kv_head * cache.floats();
  return cache;
}

void KvCache::copy(int from, int to, int layer, int tokens) const {
  const AttentionShape& shape = layers_[layer].shape;
  for (int kv_head = 0; kv_head < shape.kv_heads; ++kv_head) head(layer, shape, kv_head).copy(from, to, tokens);
}

}  // namespace unspool::cpu
