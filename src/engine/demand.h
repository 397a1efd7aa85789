#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "backend/backend.h"
#include "engine/model_files.h"

namespace unspool {

/// How much of a back end a workload can use.
class Demand {
 public:
  /// An empty workload is an unknown one.
  Demand(std::span<const Request> workload, const Interpreter& interpreter);

  /// Lowers the context, the batch and the cache to what the workload can fill.
  BackendOptions trim(BackendOptions options) const;

 private:
  /// The most tokens of each sequence, longest first.
  std::vector<int> lengths_;
};

}  // namespace unspool
