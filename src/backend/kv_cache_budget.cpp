#include "backend/kv_cache_budget.h"

#include <fmt/format.h>

#include <algorithm>
#include <limits>
#include <vector>

#include "base/arithmetic.h"
#include "base/byte_size.h"
#include "base/fail.h"

namespace unspool {
namespace {

template <class Base>
struct WithShortfall : Base, KvCacheShortfall {
  WithShortfall(const Base& error, KvCacheShortfall shortfall) : Base(error), KvCacheShortfall(shortfall) {}
};

std::size_t fitting_pages(const KvCacheBudget& budget, std::size_t limit, std::size_t weight_bytes) {
  const std::size_t fixed = weight_bytes + budget.workspace_bytes;
  return limit > fixed ? (limit - fixed) / std::max<std::size_t>(budget.page_bytes, 1) : 0;
}

std::size_t fitting_context(const KvCacheBudget& budget, std::size_t limit, std::size_t weight_bytes) {
  return fitting_pages(budget, limit, weight_bytes) / (budget.has_encoder ? 2 : 1) * budget.page_tokens;
}

/// The settings that would fit, from the mildest up to the first that keeps the whole context.
std::string advice_for(const KvCacheBudget& budget, std::size_t limit, const BackendOptions& options) {
  std::vector<std::string> settings;
  std::size_t longest = fitting_context(budget, limit, budget.weight_bytes);
  if (longest > 0) settings.push_back(fmt::format("a context of {}", longest));
  for (const Quantisation quantisation : kQuantisations) {
    if (!budget.quantised_weight_bytes) break;
    const std::size_t context = fitting_context(budget, limit, budget.quantised_weight_bytes(quantisation));
    if (context <= longest) continue;
    longest = context;
    settings.push_back(fmt::format("quantize {}", name_of(quantisation)));
    if (context >= static_cast<std::size_t>(options.context)) break;
    settings.back() += fmt::format(" with a context of {}", context);
  }
  if (settings.empty()) return "";
  settings.front() += " would fit";
  return fmt::format("; {}", fmt::join(settings, ", or "));
}

}  // namespace

int kv_cache_pages(const KvCacheBudget& budget, const BackendOptions& options) {
  const auto page_tokens = static_cast<std::size_t>(budget.page_tokens);
  const std::size_t parts = budget.has_encoder ? 2 : 1;
  const std::size_t context_pages = parts * ceil_div<std::size_t>(options.context, page_tokens);
  const bool capped = options.memory > 0 && options.memory < budget.available_bytes;
  const std::size_t limit = capped ? options.memory : budget.available_bytes;
  const std::size_t fixed = budget.weight_bytes + budget.workspace_bytes;
  const std::size_t fitting = fitting_pages(budget, limit, budget.weight_bytes);

  if (fitting < context_pages) {
    const std::size_t cache = context_pages * budget.page_bytes;
    const std::string need =
        fmt::format("the model needs {} ({} of weights, {} of workspace, and {} of cache for a context of {} tokens)",
                    format_bytes(fixed + cache), format_bytes(budget.weight_bytes),
                    format_bytes(budget.workspace_bytes), format_bytes(cache), options.context);
    const KvCacheShortfall shortfall{static_cast<int>(fitting_context(budget, limit, budget.weight_bytes))};
    const std::string advice = advice_for(budget, limit, options);
    if (capped) {
      const std::string message = fmt::format("{}, but memory is limited to {}{}", need, format_bytes(limit), advice);
      throw WithShortfall<InputError>(InputError(message, "memory"), shortfall);
    }
    throw WithShortfall<Error>(
        Error(fmt::format("{}, but {} has {} free{}", need, budget.device, format_bytes(limit), advice)), shortfall);
  }

  // Positions in the KV cache are counted in ints.
  const std::size_t addressable = std::numeric_limits<int>::max() / page_tokens;
  std::size_t pages = std::min({context_pages * options.max_batch, fitting, addressable});
  if (options.memory == 0) {
    const std::size_t spare_pages = ceil_div(budget.spare_bytes, std::max<std::size_t>(budget.page_bytes, 1));
    pages = std::min(pages, std::max(context_pages, fitting - std::min(fitting, spare_pages)));
  }
  if (options.cache_tokens > 0) {
    pages = std::min(pages, std::max(context_pages, (options.cache_tokens - 1) / page_tokens + 1));
  }
  return static_cast<int>(pages);
}

}  // namespace unspool
