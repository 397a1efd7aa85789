#pragma once

#include <cstddef>
#include <optional>
#include <vector>

#include "backend/cpu/kv_cache/head_cache.h"
#include "backend/cpu/system/region.h"
#include "program/plan.h"

namespace unspool::cpu {

/// The paged KV cache, in fp32. A page holds the parts of all layers together, so that memory is touched only as pages
/// come into use.
class KvCache {
 public:
  KvCache(const Plan& plan, int panel_width);

  std::size_t page_bytes() const { return page_floats_ * sizeof(float); }
  /// Maps the memory. Call it before head() or copy().
  void reserve(int pages) { memory_.emplace(pages * page_bytes(), "cache"); }

  HeadCache head(int layer, const AttentionShape& shape, int kv_head) const;

  int layers() const { return static_cast<int>(layers_.size()); }
  /// Copies one layer of at least the first `tokens` tokens of a sequence's page.
  void copy(int from, int to, int layer, int tokens) const;

 private:
  struct Layer {
    std::size_t offset = 0;
    /// An encoder's heads may need more room than the decoder's.
    std::size_t floats = 0;
    /// The shape of the decoder's attention.
    AttentionShape shape;
  };

  int panel_width_;
  std::vector<Layer> layers_;
  std::size_t page_floats_ = 0;
  std::optional<Region> memory_;
};

}  // namespace unspool::cpu
