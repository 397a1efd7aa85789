#pragma once

#include <memory>
#include <span>
#include <vector>

#include "backend/backend.h"
#include "program/program.h"

namespace unspool {

struct PipelinePart {
  std::unique_ptr<Backend> backend;
  /// Its Program::export_width().
  int export_width = 0;
};

/// Runs the parts of a program (program/parts.h) as one back end. Their KV caches hold the same numbers of tokens and
/// states (cache_mapping.h). Hidden states pass through host memory, which works between any two devices.
///
/// A step of many tokens goes through the parts in micro-batches of at least `least_rows`, so that all work at once.
std::unique_ptr<Backend> make_pipeline(const Program& whole, const BackendOptions& options,
                                       std::vector<PipelinePart> parts, int least_rows);

/// The least from which a device runs near its best rate.
int least_micro_batch_rows(const Program& whole);

/// The counts that each of the parts has room for. A count of 0 is a part without that group.
KvCacheSize common_cache_size(std::span<const KvCacheSize> sizes);

}  // namespace unspool
