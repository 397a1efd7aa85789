#include "engine/demand.h"

#include <algorithm>
#include <functional>

#include "base/arithmetic.h"

namespace unspool {
namespace {

/// A back end picks its page size later. Counting in a multiple of any that it would pick leaves no sequence short.
constexpr std::size_t kPageBound = 256;

}  // namespace

Demand::Demand(std::span<const Request> workload, const Interpreter& interpreter) {
  for (const Request& request : workload) {
    try {
      const Settings settings = interpreter.settings_for(request);
      lengths_.insert(lengths_.end(), settings.choices, settings.max_length);
    } catch (const InputError&) {
      lengths_.push_back(1);  // It will be refused again when it is submitted.
    }
  }
  std::ranges::sort(lengths_, std::greater{});
}

BackendOptions Demand::trim(BackendOptions options) const {
  if (!lengths_.empty()) {
    options.context = std::min(options.context, lengths_.front());
    options.max_batch = static_cast<int>(std::min<std::size_t>(options.max_batch, lengths_.size()));
  }
  std::size_t usable = 0;
  for (int i = 0; i < options.max_batch; ++i) {
    const int length = lengths_.empty() ? options.context : std::min(options.context, lengths_[i]);
    usable += round_up<std::size_t>(length, kPageBound);
  }
  options.cache_tokens = options.cache_tokens > 0 ? std::min(options.cache_tokens, usable) : usable;
  return options;
}

}  // namespace unspool
