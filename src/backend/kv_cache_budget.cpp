#include "backend/kv_cache_budget.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <bit>
#include <limits>
#include <span>
#include <utility>
#include <vector>

#include "base/arithmetic.h"
#include "base/byte_size.h"
#include "base/fail.h"

namespace unspool {
namespace {

template <class Base>
struct WithShortfall : Base, KvCacheShortfall {
  WithShortfall(const Base& error, KvCacheShortfall shortfall) : Base(error), KvCacheShortfall(std::move(shortfall)) {}
};

/// States beyond one for each slot, which hold the snapshots of drafts and of the prefix cache.
constexpr std::size_t kSpareStates = 16;

/// One cache group's pool.
struct Pool {
  std::size_t item_bytes = 0;
  std::size_t count = 0;
  std::size_t wanted = 0;
};

/// The full, window and recurrent groups.
using Pools = std::array<Pool, 3>;

std::size_t bytes_of(const Pools& pools) {
  std::size_t bytes = 0;
  for (const Pool& pool : pools) bytes += pool.item_bytes * pool.count;
  return bytes;
}

/// Without any, a page of the full group holds no more than its tokens' ids.
bool has_full_layers(const KvCacheBudget& budget) { return budget.page_bytes > budget.page_tokens * sizeof(TokenId); }

/// Pools that hold one sequence, and want to hold `sequences`.
Pools least_pools(const KvCacheBudget& budget, std::size_t context, std::size_t sequences) {
  const auto pages_for = [&](std::size_t tokens) { return ceil_div<std::size_t>(tokens, budget.page_tokens); };
  const std::size_t pages = (budget.has_encoder ? 2 : 1) * pages_for(context);
  Pools pools = {Pool{budget.page_bytes, pages, pages * sequences}};
  if (budget.window > 0) {
    // A window may start and end inside a page.
    const std::size_t own = pages_for(budget.window) + 1;
    const std::size_t step = pages_for(budget.step_tokens);
    // Where all layers have a window, these pages are all that the prefix cache has to keep.
    const std::size_t wanted = has_full_layers(budget) ? own * sequences + step : pages * sequences;
    pools[1] = {budget.window_page_bytes, std::min(pages, own + step), std::min(pages * sequences, wanted)};
  }
  if (budget.state_bytes > 0) pools[2] = {budget.state_bytes, 1, sequences + kSpareStates};
  return pools;
}

/// Gives each pool an even share of `bytes`, and what one does not want to the others.
void grow(Pools& pools, std::size_t bytes) {
  std::array<Pool*, 3> modest_first = {pools.data(), &pools[1], &pools[2]};
  std::ranges::sort(modest_first, {}, [](const Pool* pool) {
    return static_cast<double>(pool->wanted - pool->count) * static_cast<double>(pool->item_bytes);
  });
  std::size_t left = pools.size();
  for (Pool* pool : modest_first) {
    const std::size_t affordable = bytes / left-- / std::max<std::size_t>(pool->item_bytes, 1);
    const std::size_t wanted = pool->wanted - pool->count;
    const std::size_t more = pool->item_bytes == 0 ? wanted : std::min(wanted, affordable);
    pool->count += more;
    bytes -= more * pool->item_bytes;
  }
}

/// In whole pages.
std::size_t fitting_context(const KvCacheBudget& budget, std::size_t limit, std::size_t weight_bytes) {
  const std::size_t fixed = weight_bytes + budget.workspace_bytes;
  std::size_t pages = 0;
  for (std::size_t step = std::bit_floor<std::size_t>(std::numeric_limits<int>::max() / budget.page_tokens / 2);
       step > 0; step /= 2) {
    if (fixed + bytes_of(least_pools(budget, (pages + step) * budget.page_tokens, 1)) <= limit) pages += step;
  }
  return pages * budget.page_tokens;
}

/// The longest context that leaves a batch its windows and states, or half the KV cache for them. Short sequences can
/// share the pages of one long context, but with its one state they would run one at a time, and without snapshots.
std::size_t roomy_context(const KvCacheBudget& budget, const Pools& least, std::size_t cache_bytes) {
  constexpr std::size_t kShortest = 8192;
  std::size_t wanted = 0;
  for (const Pool& pool : std::span(least).subspan(1)) {
    wanted += (pool.wanted - pool.count) * pool.item_bytes;
    cache_bytes -= std::min(cache_bytes, pool.count * pool.item_bytes);
  }
  if (wanted == 0 || !has_full_layers(budget) || cache_bytes / budget.page_bytes * budget.page_tokens <= kShortest) {
    return std::numeric_limits<std::size_t>::max();
  }
  // grow() gives the full group as much as the others.
  const std::size_t kept = std::min(2 * wanted, cache_bytes / 2);
  return std::max(kShortest, (cache_bytes - kept) / budget.page_bytes * budget.page_tokens);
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
  return fmt::format("{}", fmt::join(settings, ", or "));
}

}  // namespace

std::size_t allowed_bytes(const BackendOptions& options) {
  if (options.memory == 0) return std::numeric_limits<std::size_t>::max();
  return options.memory - std::min(options.memory, options.driver_bytes);
}

std::string describe_memory_limit(const BackendOptions& options) {
  std::string text = "memory is limited to " + format_bytes(options.memory);
  if (options.driver_bytes > 0) text += ", and the GPU's driver takes up to " + format_bytes(options.driver_bytes);
  return text;
}

std::size_t least_cache_bytes(const KvCacheBudget& budget, int context) {
  return bytes_of(least_pools(budget, context, 1));
}

KvCacheSize size_kv_cache(const KvCacheBudget& budget, const BackendOptions& options) {
  if (options.cache_size) {
    KvCacheSize size = *options.cache_size;
    if (budget.window == 0) size.window_pages = 0;
    if (budget.state_bytes == 0) size.states = 0;
    size.bytes = size.pages * budget.page_bytes + size.window_pages * budget.window_page_bytes +
                 size.states * budget.state_bytes;
    return size;
  }
  const bool capped = allowed_bytes(options) < budget.available_bytes;
  const std::size_t limit = std::min(allowed_bytes(options), budget.available_bytes);
  const std::size_t fixed = budget.weight_bytes + budget.workspace_bytes;
  Pools pools = least_pools(budget, options.context, options.max_batch);
  const std::size_t cache = bytes_of(pools);

  if (fixed + cache > limit) {
    const std::string need =
        fmt::format("{} needs {} ({} of weights, {} of workspace, and {} of cache for a context of {} tokens)",
                    budget.subject, format_bytes(fixed + cache), format_bytes(budget.weight_bytes),
                    format_bytes(budget.workspace_bytes), format_bytes(cache), options.context);
    const KvCacheShortfall shortfall{static_cast<int>(fitting_context(budget, limit, budget.weight_bytes)), fixed,
                                     cache,
                                     budget.available_bytes - std::min(budget.available_bytes, budget.spare_bytes),
                                     advice_for(budget, limit, options)};
    const std::string advice = shortfall.advice.empty() ? "" : "; " + shortfall.advice;
    if (capped) {
      const std::string message = fmt::format("{}, but {}{}", need, describe_memory_limit(options), advice);
      throw WithShortfall<InputError>(InputError(message, "memory"), shortfall);
    }
    throw WithShortfall<Error>(
        Error(fmt::format("{}, but {} has {} free{}", need, budget.device, format_bytes(limit), advice)), shortfall);
  }

  const std::size_t usable = limit - fixed - (options.memory == 0 ? std::min(limit - fixed, budget.spare_bytes) : 0);
  if (const std::size_t roomy = roomy_context(budget, pools, usable);
      options.is_default_context && std::cmp_less(roomy, options.context)) {
    throw WithShortfall<Error>(Error(fmt::format("a context of {} leaves no room for a batch", options.context)),
                               {static_cast<int>(roomy)});
  }

  // Positions in the KV cache are counted in ints.
  const auto page_tokens = static_cast<std::size_t>(budget.page_tokens);
  std::size_t most_pages = std::numeric_limits<int>::max() / page_tokens;
  if (options.cache_tokens > 0) most_pages = std::min(most_pages, (options.cache_tokens - 1) / page_tokens + 1);
  for (Pool& pool : std::span(pools).first(2)) pool.wanted = std::max(pool.count, std::min(pool.wanted, most_pages));
  grow(pools, usable - std::min(usable, cache));
  return {static_cast<int>(pools[0].count), static_cast<int>(pools[1].count), static_cast<int>(pools[2].count),
          bytes_of(pools)};
}

}  // namespace unspool
