#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "backend/host_panels.h"
#include "program/program.h"

namespace unspool {

/// The experts of a program that are op::Experts::in_host, in the CPU back end's layout. They are kept once: the CPU
/// computes decode's rows from them, and a GPU fetches them for prefill. A layer is named by its stage in the plan.
class HostExperts {
 public:
  /// One matrix of each of a layer's experts.
  struct Stack {
    HostPanels panels;
    /// Where each starts in the memory that load() returns.
    std::vector<std::int64_t> offsets;
  };

  struct Layer {
    ValueId stage = 0;
    Stack gate_up;
    Stack down;
  };

  /// Rows of floats, `stride` apart, which is a multiple of 64.
  struct Matrix {
    float* data = nullptr;
    std::ptrdiff_t stride = 0;
  };

  virtual ~HostExperts() = default;

  /// Of the weights, known before they are read.
  virtual std::size_t bytes() const = 0;
  virtual int threads() const = 0;
  /// Reads the weights. The other calls need this.
  virtual std::span<std::byte> load() = 0;
  virtual std::vector<Layer> layers() const = 0;
  /// What fused::Experts says, for any number of rows.
  virtual void mix(ValueId stage, int rows, Matrix input, Matrix logits, Matrix output) = 0;
};

}  // namespace unspool
