#include "engine/load/workload.h"

#include <algorithm>
#include <functional>
#include <numeric>

#include "base/arithmetic.h"

namespace unspool {
namespace {

/// A back end picks its page size later. Counting in a multiple of any that it would pick leaves no sequence short.
constexpr int kPageBound = 256;
constexpr int kUsualReply = 1024;

}  // namespace

Workload::Workload(const EngineOptions& options, const RequestResolver& resolver)
    : has_encoder_(resolver.limits.has_encoder),
      expects_beams_(has_encoder_ ||
                     (options.workload.empty() && (options.expect_beams || resolver.defaults.fields.num_beams > 1))) {
  for (const Request& request : options.workload) {
    try {
      add(resolver.settings_for(request));
    } catch (const InputError&) {
      slots_.push_back({.own = 1});  // It will be refused again when it is submitted.
    }
  }
}

void Workload::add(const Settings& settings) {
  longest_ = std::max({longest_, settings.max_length, settings.source_length()});
  const int usual_length = std::min(settings.max_length, settings.prompt_length() + kUsualReply);
  least_context_ = std::max(
      {least_context_, settings.default_max_tokens ? usual_length : settings.max_length, settings.source_length()});
  slots_.insert(slots_.end(), settings.beams ? 1 : settings.choices, {settings.max_length, settings.source_length()});
  if (!settings.beams) return;
  expects_beams_ = true;
  const int shared = settings.prompt_length() / kPageBound * kPageBound;
  slots_.insert(slots_.end(), settings.beams->width - 1, {.own = settings.max_length - shared});
}

Batching Workload::batching(const UsualBatch& usual) const {
  if (expects_beams_) return {.sequences = usual.beams, .slots = usual.beams};
  // Any request may still ask for beams. Slots cost next to nothing: the KV cache is sized for the sequences.
  return {.sequences = usual.sequences,
          .slots = slots_.empty() ? std::max(usual.sequences, kMaxBeams) : usual.sequences};
}

BackendOptions Workload::trim(BackendOptions options, const Batching& batching) const {
  const auto room = [&](int tokens) { return round_up<std::size_t>(std::min(tokens, options.context), kPageBound); };
  std::size_t usable = 0;
  options.max_batch = batching.slots;
  if (slots_.empty()) {
    // Most of the many beams are short, so the KV cache holds only the widest search at its longest.
    const std::size_t long_ones = expects_beams_ ? std::min(batching.sequences, kMaxBeams) : batching.sequences;
    const std::size_t slots = batching.slots;
    usable = std::max(room(options.context) * long_ones, slots * kPageBound) * (has_encoder_ ? 2 : 1);
  } else {
    options.context = std::min(options.context, longest_);
    options.max_batch = static_cast<int>(std::min<std::size_t>(batching.slots, slots_.size()));
    std::vector<std::size_t> sizes;
    sizes.reserve(slots_.size());
    for (const SlotTokens& slot : slots_) sizes.push_back(room(slot.own) + room(slot.source));
    std::ranges::sort(sizes, std::greater{});
    usable = std::accumulate(sizes.begin(), sizes.begin() + options.max_batch, usable);
  }
  options.cache_tokens = options.cache_tokens > 0 ? std::min(options.cache_tokens, usable) : usable;
  return options;
}

}  // namespace unspool
