#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "backend/cuda/workspace.h"
#include "unspool/gpu/runtime/stream.h"

namespace unspool::cuda {

/// Carries one step's Step::inputs to the device and its exported values back, through pinned memory.
class RowExchange {
 public:
  /// Reads the inputs. The facts must last until finish().
  void begin(const Step& step, const std::vector<Pass>& passes, const PlanFacts& facts);
  /// Before and after the kernels of a pass.
  void upload(std::size_t pass, const gpu::Stream& stream, const Workspace& workspace) const;
  void download(std::size_t pass, const gpu::Stream& stream, const Workspace& workspace) const;
  /// Writes the outputs, once the stream has done all that.
  void finish() const;

 private:
  struct Rows {
    /// As in Pass.
    std::vector<int> step_rows;
    /// With the padding.
    std::size_t count = 0;
    /// As in Workspace.
    std::span<float> imported;
    std::span<float> exported;
  };

  const PlanFacts* facts_ = nullptr;
  std::span<float> outputs_;
  /// Empty where the step has nothing to carry.
  std::vector<Rows> passes_;
  gpu::Buffer pinned_;
};

}  // namespace unspool::cuda
