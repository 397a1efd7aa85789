#pragma once

#include <cstddef>
#include <functional>
#include <string>

#include "backend/backend.h"

namespace unspool {

/// What a back end knows before it allocates anything.
struct KvCacheBudget {
  /// For messages, such as "cpu" or "cuda:0".
  std::string device;
  /// What the device can give to weights, workspace and KV cache together.
  std::size_t available_bytes = 0;
  std::size_t weight_bytes = 0;
  std::size_t workspace_bytes = 0;
  int page_tokens = 0;
  /// One page's keys and values, for all layers of the full group.
  std::size_t page_bytes = 0;
  /// What the KV cache leaves of `available_bytes` for other programs, unless one context needs it or `memory` is set.
  std::size_t spare_bytes = 0;
  /// Each sequence then has a source too, which may be as long as the context.
  bool has_encoder = false;
  /// What `weight_bytes` would be with a quantisation, for the advice in errors. It may be empty.
  std::function<std::size_t(Quantisation)> quantised_weight_bytes;
  /// For the other cache groups, or 0 without them.
  int window = 0;
  std::size_t window_page_bytes = 0;
  std::size_t state_bytes = 0;
  /// The window group also holds the tokens of a step.
  int step_tokens = 0;
  /// For messages.
  std::string subject = "the model";
};

/// Mixed into the errors of size_kv_cache(), for a caller that may shorten the context.
struct KvCacheShortfall {
  /// The longest context that would fit, which may be 0. Under is_default_context, it may be the longest to use.
  int fitting_context = 0;
  /// Where not even one context fits: what weights and workspace take, what that context takes, and what the device has
  /// for them unless `memory` allows more.
  std::size_t fixed_bytes = 0;
  std::size_t context_bytes = 0;
  std::size_t usable_bytes = 0;
  /// The settings that would fit, such as "quantize int4 would fit", or nothing.
  std::string advice;
};

/// What `memory` leaves for weights, workspace and KV cache, or the largest size without it.
std::size_t allowed_bytes(const BackendOptions& options);
/// Such as "memory is limited to 3 GB, of which the GPU's driver takes 650 MB".
std::string describe_memory_limit(const BackendOptions& options);

/// The KV cache of one sequence with this context.
std::size_t least_cache_bytes(const KvCacheBudget& budget, int context);

/// What the KV cache gets: enough for `max_batch` whole contexts and some snapshots, cut down to `cache_tokens`, to
/// `memory` and to what is available, which the groups share evenly. Where one context does not fit it throws, with the
/// numbers and the settings that would: InputError if `memory` is the limit, and Error if the device is. With an
/// encoder a context counts twice.
KvCacheSize size_kv_cache(const KvCacheBudget& budget, const BackendOptions& options);

}  // namespace unspool
