// Divides memory between a model and what drafts for it. The draft loads first, since a KV cache takes all that is
// free.

#include "engine/load/draft.h"

#include <algorithm>
#include <utility>

#include "backend/cuda/cuda_backend.h"
#include "backend/kv_cache_budget.h"
#include "base/byte_size.h"
#include "base/fail.h"
#include "engine/load/draft_model.h"
#include "engine/load/options.h"
#include "engine/load/warm_up.h"
#include "engine/load/weight_formats.h"
#include "engine/load/workload.h"
#include "engine/speculation/model_proposer.h"
#include "engine/speculation/suffix_proposer.h"

namespace unspool {
namespace {

/// In a larger batch, a model's drafts do not pay.
constexpr int kDraftBatch = 8;
constexpr int kDraftStepTokens = 512;
/// The draft's KV cache holds this many tokens, or one context.
constexpr std::size_t kDraftCacheTokens = 32768;
/// A prediction layer learns of older text from the hidden states.
constexpr int kLayerContext = 4096;
/// A prediction layer, which nobody asked for, must leave the model this much of a default context.
constexpr int kContextBesideLayer = 8192;

/// The entry of a list of devices that takes the draft: the last GPU, or else the last.
struct Seat {
  std::size_t index = 0;
  std::string name;
};

Seat seat_among(std::string_view devices) {
  Seat seat;
  std::size_t index = 0;
  for (const std::string_view name : split_list(devices)) {
    if (name.starts_with("cuda") || !seat.name.starts_with("cuda")) seat = {index, std::string(name)};
    ++index;
  }
  return seat;
}

/// What the options allow on the draft's device. 0 is no limit.
std::size_t& cap_of(EngineOptions& options) {
  if (options.memory_share > 0) return options.memory_share;
  const std::size_t index = seat_among(options.device).index;
  return index < options.device_memory.size() ? options.device_memory[index] : options.memory;
}

/// The options of a model that runs whole on the draft's device, with no cap.
EngineOptions on_seat(EngineOptions options) {
  options.device = seat_among(options.device).name;
  if (options.device == "auto") options.device = cuda::obstacle(0) ? "cpu" : "cuda";
  options.memory = options.memory_share = 0;
  options.device_memory.clear();
  options.layers.clear();
  options.cpu_experts = "off";
  return options;
}

/// Sizes a draft for the target's workload, and sets its context, which may be lowered further to fit.
EngineOptions fit_to_target(ModelFiles& draft, const ModelFiles& target, const EngineOptions& options) {
  const int batch = options.max_batch > 0 ? std::min(options.max_batch, kDraftBatch) : kDraftBatch;
  const BackendOptions usable =
      Workload(options, target.resolver).trim({.context = target.resolver.limits.context}, {batch, batch});
  int& context = draft.resolver.limits.context;
  context = std::min(context, usable.context);
  if (const int short_context = draft.model.program.short_context; short_context > 0) {
    context = std::min(context, short_context);
  }
  EngineOptions own = on_seat(options);
  own.workload.clear();
  own.expect_beams = false;
  own.context = 0;
  own.max_batch = usable.max_batch;
  own.step_tokens = kDraftStepTokens;
  own.cache_tokens = std::min(usable.cache_tokens, kDraftCacheTokens);
  if (options.cache_tokens > 0) own.cache_tokens = std::min(own.cache_tokens, options.cache_tokens);
  return own;
}

/// What the two need on the draft's device, and what that has.
struct Needs {
  KvCacheShortfall target;
  KvCacheShortfall draft;
  std::size_t room = 0;

  /// For their KV caches.
  std::size_t free() const { return room - std::min(room, target.fixed_bytes + draft.fixed_bytes); }
};

Needs measure_needs(const ModelFiles& target, EngineOptions options, const ModelFiles& draft,
                    const EngineOptions& own) {
  Needs needs{.target = measure_need(target, on_seat(options)), .draft = measure_need(draft, own)};
  needs.room = needs.draft.usable_bytes;
  if (const std::size_t cap = cap_of(options); cap > 0) {
    const DeviceChoice seat = choose_device(own);
    const bool counts_driver = seat.kind == DeviceChoice::Kind::kCuda && options.memory_share == 0;
    needs.room = std::min(
        needs.room, allowed_bytes({.memory = cap, .driver_bytes = counts_driver ? cuda::driver_bytes(seat.gpu) : 0}));
  }
  return needs;
}

/// The KV caches share in proportion, but a context that the model must have comes first. 0 is no limit.
std::size_t share_of_draft(const Needs& needs, bool may_lower_context, int draft_context) {
  constexpr std::size_t kLeastTokens = 1024;
  const std::size_t own = needs.draft.context_bytes;
  if (own == 0) return 0;
  const std::size_t free = needs.free();
  auto cache = static_cast<std::size_t>(static_cast<double>(free) * static_cast<double>(own) /
                                        static_cast<double>(own + needs.target.context_bytes));
  if (!may_lower_context) cache = std::min(cache, free - std::min(free, needs.target.context_bytes));
  const std::size_t least = std::min(own, own * kLeastTokens / static_cast<std::size_t>(draft_context));
  return needs.draft.fixed_bytes + std::max(cache, least);
}

Draft load_draft(const ModelFiles& files, const EngineOptions& own, std::string_view name) {
  const DeviceChoice choice = choose_device(own);
  Draft draft{.program = files.model.program,
              .is_quantised = WeightFormats(files.model.program, choice.quantisation).names() != "none",
              .device = open_device(files, choice, own)};
  draft.description = fmt::format("drafts from {} on {}, in {}", name, draft.device.backend->info().device,
                                  format_bytes(draft.bytes()));
  return draft;
}

/// Lowers the cap on the draft's device by what that takes.
EngineOptions beside(const Draft& draft, EngineOptions options) {
  if (std::size_t& cap = cap_of(options); cap > 0) {
    if (cap <= draft.bytes()) {
      refuse_param("memory", "memory is limited to {}, and the draft model takes {}", format_bytes(cap),
                   format_bytes(draft.bytes()));
    }
    cap -= draft.bytes();
  }
  return options;
}

Device open_beside(const Draft& draft, const ModelFiles& files, const DeviceChoice& choice,
                   const EngineOptions& options) {
  const std::string note = fmt::format("; that is after the {} of the draft model", format_bytes(draft.bytes()));
  try {
    return open_device(files, choice, beside(draft, options));
  } catch (const Error& error) {
    if (dynamic_cast<const KvCacheShortfall*>(&error) == nullptr) throw;
    if (const auto* input = dynamic_cast<const InputError*>(&error))
      throw InputError(error.what() + note, input->param());
    throw Error(error.what() + note);
  }
}

DraftedDevice open_with_model(const ModelFiles& files, const DeviceChoice& choice, const EngineOptions& options) {
  ModelFiles small = open_draft_model(options.draft, files, options);
  EngineOptions own = fit_to_target(small, files, options);
  const Needs needs = measure_needs(files, options, small, own);
  own.memory_share =
      share_of_draft(needs, options.context == 0 && options.workload.empty(), small.resolver.limits.context);
  DraftedDevice loaded;
  on_behalf_of_draft(options.draft, [&] {
    try {
      loaded.draft = load_draft(small, own, options.draft);
    } catch (const Error& error) {
      // With recurrent states or short windows, memory is not in proportion to the context.
      if (dynamic_cast<const KvCacheShortfall*>(&error) == nullptr) throw;
      constexpr int kLastContext = 1024;
      small.resolver.limits.context = std::min(small.resolver.limits.context, kLastContext);
      const KvCacheShortfall need = measure_need(small, own);
      own.memory_share = need.fixed_bytes + need.context_bytes;
      loaded.draft = load_draft(small, own, options.draft);
    }
  });
  loaded.target = open_beside(*loaded.draft, files, choice, options);  // NOLINT(bugprone-unchecked-optional-access)
  return loaded;
}

/// Throws where the model does not leave it room.
DraftedDevice open_with_layer(const ModelFiles& files, const PredictionLayer& layer, const DeviceChoice& choice,
                              const EngineOptions& options) {
  ModelFiles small{.model = {.config = files.model.config, .program = layer.program},
                   .resolver = {.tokenizer = files.resolver.tokenizer,
                                .limits = {.vocabulary = layer.program.vocabulary(), .context = kLayerContext}}};
  EngineOptions own = fit_to_target(small, files, options);
  // It holds the output layer a second time, and a draft need not be exact.
  if (own.quantize != "int4") own.quantize = "int8";
  const Needs needs = measure_needs(files, options, small, own);
  const bool may_lower_context = options.context == 0 && options.workload.empty();
  std::size_t kept = needs.target.context_bytes;
  if (const auto context = static_cast<std::size_t>(files.resolver.limits.context); may_lower_context) {
    kept = kept / context * std::min<std::size_t>(context, kContextBesideLayer);
  }
  const bool is_on_gpu = own.device.starts_with("cuda");
  if (!is_on_gpu && needs.free() < kept + needs.draft.context_bytes) {
    fail("memory lacks the {} that it takes", format_bytes(needs.draft.fixed_bytes + needs.draft.context_bytes));
  }
  own.memory_share = std::max(share_of_draft(needs, may_lower_context, small.resolver.limits.context),
                              needs.draft.fixed_bytes + needs.draft.context_bytes);
  Draft draft = load_draft(small, own, "the prediction layer");
  draft.layer = layer;
  ModelFiles exporting = files;
  export_hidden_states(exporting.model.program);
  // Else the layer would change the model's bits.
  if (is_on_gpu && !fits_as_asked(exporting, choice, beside(draft, options))) fail("the GPU has no room for both");
  Device target = open_beside(draft, exporting, choice, options);
  return {std::move(target), std::move(draft)};
}

std::unique_ptr<Proposer> make_proposer(Draft draft, const RunningModel& target, const EngineInfo& info,
                                        const EngineOptions& options) {
  constexpr int kFewestChunkTokens = 32;
  Backend& backend = *draft.device.backend;
  if (options.interactive && !draft.layer && backend.info().device.starts_with("cuda")) {
    warm_up(backend, {.longest = draft.device.longest, .has_encoder = info.has_encoder, .prepares_shapes = true});
  }
  const ModelProposer::Options settings{
      .limits = {.context = draft.device.longest,
                 .vocabulary = draft.program.vocabulary(),
                 .target_vocabulary = info.vocabulary,
                 .chunk_tokens = std::clamp(2 * info.chunk_tokens, kFewestChunkTokens, kDraftStepTokens),
                 // A layer's keys follow from hidden states, and so from tokens before those that it has read.
                 .prefix_cache = options.prefix_cache && !draft.layer && !info.has_encoder},
      .costs = draft_costs({draft.program, backend.info(), draft.is_quantised}, target),
      .target_costs = row_costs(target)};
  return std::make_unique<ModelProposer>(std::move(draft.device.backend), settings, std::move(draft.layer));
}

}  // namespace

std::size_t Draft::bytes() const {
  const BackendInfo& info = device.backend->info();
  return info.weight_bytes + info.workspace_bytes + info.cache_bytes;
}

DraftedDevice open_with_draft(const ModelFiles& files, const DeviceChoice& choice, const EngineOptions& options) {
  if (!options.speculate) return {open_device(files, choice, options)};
  if (!options.draft.empty()) return open_with_model(files, choice, options);
  std::string obstacle = files.model.prediction_layer_error;
  if (const std::optional<PredictionLayer>& layer = files.model.prediction_layer) {
    try {
      return open_with_layer(files, *layer, choice, options);
    } catch (const Error& error) {
      obstacle = error.what();
    }
  }
  DraftedDevice loaded{open_device(files, choice, options)};
  const auto& log = options.callbacks.on_log;
  if (log && !obstacle.empty()) log("no drafts from the prediction layer: " + obstacle);
  return loaded;
}

Speculator make_speculator(const Program& program, const BackendInfo& target, const EngineInfo& info,
                           std::optional<Draft> draft, const EngineOptions& options) {
  if (!options.speculate) return {};
  const RunningModel model{program, target, info.quantize != "none"};
  std::vector<std::unique_ptr<Proposer>> proposers;
  // Random weights soon loop, which would hide the draft model that is being timed.
  if (!options.allow_random_weights || options.draft.empty()) {
    // Whoever turns the prefix cache off may want no request's timing to tell of another's text.
    proposers.push_back(std::make_unique<SuffixProposer>(info.vocabulary, options.prefix_cache));
  }
  if (draft) proposers.push_back(make_proposer(std::move(*draft), model, info, options));
  return {row_costs(model), std::move(proposers)};
}

}  // namespace unspool
