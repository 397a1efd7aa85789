#pragma once

#include <cstddef>
#include <optional>
#include <vector>

#include "backend/cache_groups.h"
#include "backend/cpu/kv_cache/head_cache.h"
#include "backend/cpu/system/region.h"
#include "backend/cpu/system/thread_pool.h"
#include "backend/kv_cache_budget.h"
#include "program/plan.h"

namespace unspool::cpu {

/// The KV cache's three groups, in fp32. A page or a state holds the parts of all its layers together, so that memory
/// is touched only as they come into use.
class KvCache {
 public:
  KvCache(const Plan& plan, const CacheGroups& groups, int panel_width);

  std::size_t page_bytes() const { return full_.floats * sizeof(float); }
  std::size_t window_page_bytes() const { return window_.floats * sizeof(float); }
  std::size_t state_bytes() const { return states_.floats * sizeof(float); }
  /// Maps the memory. Call it before any of the rest.
  void reserve(const KvCacheSize& size);

  bool is_windowed(int layer) const { return layers_[layer].is_windowed; }
  HeadCache head(int layer, const AttentionShape& shape, int kv_head) const;
  /// One delta net's part of a state: a DeltaState for each key head.
  float* state(int index, int layer) const { return states_.data + index * states_.floats + state_offsets_[layer]; }

  /// Makes the copies of `plain`, which StepMemory made from `step`.
  void copy(const Step& step, const Step& plain, ThreadPool& pool) const;

 private:
  struct Pool {
    /// In each page or state.
    std::size_t floats = 0;
    float* data = nullptr;
  };

  struct Layer {
    std::size_t offset = 0;
    /// An encoder's heads may need more room than the decoder's.
    std::size_t floats = 0;
    /// The shape of the decoder's attention.
    AttentionShape shape;
    int latent_size = 0;
    bool is_windowed = false;
  };

  void copy_pages(bool of_window, const Step& step, const Step& plain, ThreadPool& pool) const;

  int panel_width_;
  std::vector<Layer> layers_;
  std::vector<std::size_t> state_offsets_;
  Pool full_;
  Pool window_;
  Pool states_;
  std::optional<Region> memory_;
};

}  // namespace unspool::cpu
