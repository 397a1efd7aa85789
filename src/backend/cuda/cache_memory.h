#pragma once

#include <array>
#include <cstddef>
#include <vector>

#include "backend/cuda/kernels/kv_cache.h"
#include "backend/cuda/plan_facts.h"
#include "backend/kv_cache_budget.h"
#include "unspool/gpu/runtime/memory.h"

namespace unspool::cuda {

/// The KV cache's groups in device memory.
class CacheMemory {
 public:
  CacheMemory() = default;
  CacheMemory(const Plan& plan, const CacheGroups& groups, Format format, bool fp8 = false);

  /// As in KvCacheBudget.
  std::size_t page_bytes() const { return bytes_in_page(kFull) + sizeof(int) * kPageTokens; }
  std::size_t window_page_bytes() const { return bytes_in_page(kWindow); }
  std::size_t state_bytes() const { return states_.floats * sizeof(float); }
  /// What it takes beside the pages and states that it offers.
  std::size_t fixed_bytes() const { return window_page_bytes() + layers_.size() * sizeof(LayerPages); }

  /// The window group gets one more page than it offers, which stays zero. It stands in for those behind a window.
  void allocate(const KvCacheSize& size, const gpu::Stream& stream);
  void copy(const gpu::Queue& queue, const gpu::Stream& stream, const Step& step) const;

  const KvCache& full() const { return pools_[kFull]; }
  const KvCache& window() const { return pools_[kWindow]; }
  const States& states() const { return states_; }

  bool is_windowed(int layer) const { return layers_[layer].group == kWindow; }
  /// A layer with its own heads, or with an encoder's.
  KvCacheLayer layer(int index) const;
  KvCacheLayer layer(int index, const AttentionShape& shape) const;
  States delta_net(int index) const { return {states_.data + state_offsets_[index], states_.floats}; }

 private:
  enum Group { kFull, kWindow };

  struct Layer {
    CacheLayer shape;
    Group group;
    LayerPages pages;
    bool is_fp8;
  };

  std::size_t bytes_in_page(Group group) const;

  Format format_ = Format::kF32;
  std::vector<Layer> layers_;
  std::vector<std::int64_t> state_offsets_;
  std::array<KvCache, 2> pools_{};
  States states_{};
  gpu::Buffer memory_;
};

}  // namespace unspool::cuda
