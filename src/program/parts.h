#pragma once

// Programs for a model that does not lie on one device. A layer is an attention or a delta net of a decoder, with all
// that follows it up to the next.

#include <vector>

#include "program/program.h"

namespace unspool {

/// Where a program can be cut. Only values with a row for each token cross a cut, and as few as can be.
class LayerCuts {
 public:
  /// The program must outlive this.
  explicit LayerCuts(const Program& program);

  int layers() const { return static_cast<int>(starts_.size()); }
  /// Whether one part can end before this layer and the next start with it. That is not so where layers share their
  /// keys, or in a model with an encoder. Before layer 0 lies only the embedding.
  bool can_cut(int layer) const { return layer < layers() && starts_[layer] > 0; }

  /// The layers [first, end), which take their inputs from the part before and export those of the part after. Part
  /// (kStart, end) has the embedding too, and part (first, layers()) all that follows the layers.
  Program part(int first, int end) const;
  static constexpr int kStart = -1;

 private:
  /// The values before an operation that it or a later one needs.
  std::vector<ValueId> crossing(ValueId operation) const;

  const Program& program_;
  /// For each value, the last operation that needs it: the end for an output, and -1 for none.
  std::vector<ValueId> last_uses_;
  /// Each layer's first operation, or 0 where there can be no cut.
  std::vector<ValueId> starts_;
};

int count_expert_layers(const Program& program);

/// The same model, with the routed experts of so many layers in host memory, from the first on. Their shared experts
/// become operations of their own, which stay on the device.
Program with_host_experts(const Program& program, int layers);

bool has_host_experts(const Program& program);

}  // namespace unspool
