#pragma once

// A back end runs a model's program (program/) on one device, and owns its weights and KV cache. The engine submits a
// Step, and collects a Choice for each token that the step samples or scores.
//
//   step.h, checks.h     what a step holds, and the checks that it must pass
//   pooling.h            the smaller interface of a program that makes one vector of each text
//   cache_groups.h       which layers share which kind of page
//   kv_cache_budget.h    how many pages and states the KV cache gets
//   step_memory.h        what the back ends on the host remember between steps
//   slot_memory.h        what the slots hold, and the step that follows from it
//   host_experts.h       the experts that a GPU leaves to the CPU
//   pipeline/            one back end made of several, each with some of the layers
//   sampling/, quant/    the rules of sampling and of quantisation, which all back ends follow
//   reference/           scalar loops, against which the others are tested
//   cpu/, cuda/          the fast back ends

#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "backend/quant/quantisation.h"
#include "backend/step.h"
#include "base/dtype.h"
#include "unspool/error.h"

namespace unspool {

/// A family of GPU kernels, from the one that every card runs upwards.
enum class Tier { kSimt, kMma, kWgmma };

constexpr std::string_view name_of(Tier tier) {
  return tier == Tier::kSimt ? "simt" : tier == Tier::kMma ? "mma" : "wgmma";
}

/// The GPU's kernels read such heads in FP8. Latents are compressed already.
constexpr bool caches_in_fp8(int head_size, bool is_latent) {
  return !is_latent && head_size <= 256 && head_size % 16 == 0;
}

/// As in Capacity.
struct KvCacheSize {
  int pages = 0;
  int window_pages = 0;
  int states = 0;
  std::size_t bytes = 0;
};

struct BackendOptions {
  /// The weights' format. Unset lets the back end choose; a format that it cannot use is an InputError.
  std::optional<DType> dtype;
  /// The longest sequence, and the longest source. The KV cache must hold one of each, or the back end fails with what
  /// it needs and what is free.
  int context = 0;
  /// The most sequences that run at once.
  int max_batch = 1;
  /// Ids from here up are never chosen or offered as alternatives: the tokenizer has no text for them. 0 is no limit.
  int choosable_tokens = 0;
  /// The rest leave the choice to the back end when they are 0.
  int threads = 0;
  int step_tokens = 0;
  /// A cap on weights, workspace, KV cache and `driver_bytes` together, in bytes.
  std::size_t memory = 0;
  /// A cap on the KV cache, rounded up to whole pages. It is never cut below `context`.
  std::size_t cache_tokens = 0;
  /// For a GPU. Unset takes the best that suits the card and the model; one that does not is an InputError.
  std::optional<Tier> tier;
  /// Quantises the matrices at load. `dtype` is then the format of the rest, such as a GPU's KV cache.
  std::optional<Quantisation> quantisation;
  /// Nobody asked for this context, so it is also refused where it would crowd out a batch's windows or states.
  bool is_default_context = false;
  /// Keeps keys and values as E4M3, in the layers for which caches_in_fp8() holds. The CPU back end cannot.
  bool fp8_cache = false;
  /// People wait for each token, so steps should be short, and not as large as throughput wants them.
  bool is_interactive = false;
  /// What a GPU's driver takes of `memory`.
  std::size_t driver_bytes = 0;
  /// The KV cache's counts, where they must be those of other back ends. They have been found to fit.
  std::optional<KvCacheSize> cache_size;
};

/// What a step may hold.
struct Capacity {
  int page_tokens = 0;
  int pages = 0;
  /// With an encoder, at least BackendOptions::context and BackendOptions::max_batch.
  int step_tokens = 0;
  /// At least BackendOptions::max_batch.
  int step_picks = 0;
  /// BackendOptions::max_batch.
  int slots = 0;
  /// How many steps may be submitted and not yet collected.
  int steps_in_flight = 1;
  /// The cache groups beside `pages` (cache_groups.h), or 0 where the model has no such group: the positions that the
  /// window layers see, their pages, and the recurrent states.
  int window = 0;
  int window_pages = 0;
  int states = 0;
  /// As in Program.
  int short_context = 0;
  /// Whether a step can start before its masks are known.
  bool takes_late_masks = false;
  /// Whether each step of prefill fetches weights from host memory, so that a short one takes about as long as any.
  bool streams_weights = false;

  /// The first of a sequence's window pages that the token at `position` reads.
  int first_window_page(int position) const { return position < window ? 0 : (position + 1 - window) / page_tokens; }
};

struct BackendInfo {
  /// "cpu", "cuda:0", or a list of those with the GPUs first.
  std::string device;
  /// Such as "NVIDIA H100 80GB HBM3" or "2 threads".
  std::string detail;
  /// Such as "mma" or "avx2".
  std::string tier;
  DType dtype = DType::kF32;
  std::size_t weight_bytes = 0;
  std::size_t workspace_bytes = 0;
  std::size_t cache_bytes = 0;
  /// Where those three are on GPUs: the host memory that the rest of the model takes.
  std::size_t host_bytes = 0;
};

/// A compiled model with its KV cache. One thread at a time uses it, which need not be the thread that made it.
///
/// A choice depends only on its own sequence's tokens and their phases, to the last bit: not on the other spans, on how
/// the sequence was cut into spans, on which pages hold it, or on what those pages held before.
class Backend {
 public:
  virtual ~Backend() = default;

  virtual const Capacity& capacity() const = 0;
  virtual const BackendInfo& info() const = 0;

  /// Starts a step. Steps run in order, so a page or slot may go to another sequence while a step that uses it is in
  /// flight.
  virtual void submit(const Step& step) = 0;
  /// Gives the last step a mask for each pick with `allowed_later`, in order. Null allows every token. The step's
  /// layers run meanwhile, but until this call it cannot be collected, and no other can be submitted.
  virtual void supply_masks(std::span<const SharedMask> /*masks*/) { throw Error("no step awaits masks"); }
  /// Waits for the oldest step in flight, and gives one choice for each pick, in the order of spans and their picks.
  virtual std::vector<Choice> collect() = 0;
};

}  // namespace unspool
