#include "unspool/engine.h"

#include <algorithm>
#include <atomic>
#include <utility>

#include "base/fail.h"
#include "decoding/constraint/constraint_maker.h"
#include "engine/load/device.h"
#include "engine/load/draft.h"
#include "engine/load/model_files.h"
#include "engine/load/pooling.h"
#include "engine/load/warm_up.h"
#include "engine/load/weight_formats.h"
#include "engine/pooling/generators.h"
#include "engine/speculation/layer_inputs.h"
#include "engine/step_loop.h"
#include "program/weight_counts.h"
#include "unspool/version.h"

namespace unspool {
namespace {

EngineInfo describe(const ModelFiles& files, const Device& device, const WeightFormats& formats) {
  const BackendInfo& backend = device.backend->info();
  return {.family = files.model.family,
          .device = backend.device,
          .tier = backend.tier,
          .dtype = std::string(name_of(backend.dtype)),
          .vocabulary = files.resolver.limits.vocabulary,
          .context = device.context,
          .max_batch = device.backend->capacity().slots,
          .has_tokenizer = files.resolver.tokenizer.has_value(),
          .weight_bytes = backend.weight_bytes,
          .workspace_bytes = backend.workspace_bytes,
          .cache_bytes = backend.cache_bytes,
          .has_encoder = files.resolver.limits.has_encoder,
          .prompt_vocabulary = files.resolver.limits.prompt_vocabulary,
          .page_tokens = device.backend->capacity().page_tokens,
          .chunk_tokens = device.backend->capacity().step_tokens,
          .quantize = formats.names(),
          .active_weights = count_weights(files.model.program).active(),
          .placement = device.placement,
          .host_bytes = backend.host_bytes,
          .cpu_share = device.cpu_share};
}

bool on_gpu(const EngineInfo& info) { return info.device.starts_with("cuda"); }

void count_memory(const Draft& draft, EngineInfo& info) {
  const BackendInfo& backend = draft.device.backend->info();
  info.weight_bytes += backend.weight_bytes;
  info.workspace_bytes += backend.workspace_bytes;
  info.cache_bytes += backend.cache_bytes;
}

void measure(const Device& device, const EngineOptions& options, EngineInfo& info) {
  const Speed speed = warm_up(*device.backend, {.longest = device.longest,
                                                .has_encoder = info.has_encoder,
                                                .prepares_shapes = on_gpu(info) && info.host_bytes == 0});
  info.prompt_tokens_per_s = speed.prefill_tokens_per_s;
  info.decode_tokens_per_s = speed.decode_tokens_per_s;
  // A source cannot be cut into chunks.
  if (options.step_tokens == 0 && !info.has_encoder)
    info.chunk_tokens = chunk_tokens_for(speed, device.backend->capacity());
}

/// How much of the KV cache the prefix cache may fill. A GPU's memory is allocated already, but the CPU's is committed
/// on first use: a long batch job would creep up to all of it.
int ready_pages(const EngineInfo& info, const Backend& backend, const EngineOptions& options) {
  const Capacity& capacity = backend.capacity();
  constexpr std::size_t kInteractiveBytes = std::size_t{2} << 30;
  constexpr std::size_t kBatchBytes = std::size_t{64} << 20;
  const bool is_capped = (options.memory > 0 && !on_gpu(info)) || options.cache_tokens > 0;
  if ((on_gpu(info) && info.cpu_share == 0) || (options.interactive && is_capped)) return capacity.pages;
  const std::size_t bytes = options.interactive ? kInteractiveBytes : options.workload.empty() ? kBatchBytes : 0;
  // Beside a GPU, the CPU's weights count too. That errs on the side of less memory.
  const std::size_t cache_bytes = on_gpu(info) ? backend.info().host_bytes : backend.info().cache_bytes;
  const std::size_t page_bytes = std::max<std::size_t>(cache_bytes / capacity.pages, 1);
  return static_cast<int>(std::min<std::size_t>(bytes / page_bytes, capacity.pages));
}

Scheduler::Limits limits_of(const Device& device, const EngineInfo& info, const EngineOptions& options) {
  const Capacity& capacity = device.backend->capacity();
  return {.page_tokens = capacity.page_tokens,
          .pages = capacity.pages,
          .step_tokens = capacity.step_tokens,
          .step_picks = capacity.step_picks,
          .slots = capacity.slots,
          .sequences = device.sequences,
          .chunk_tokens = info.chunk_tokens,
          .prefix_cache = options.prefix_cache && !info.has_encoder,
          .ready_pages = ready_pages(info, *device.backend, options),
          .window = capacity.window,
          .window_pages = capacity.window_pages,
          .states = capacity.states,
          .short_context = capacity.short_context};
}

/// Decode on a GPU leaves other bits than prefill would, and nowhere does it leave a snapshot of a recurrent state.
ReplyCaching reply_caching_of(const EngineInfo& info, const Scheduler::Limits& limits, const EngineOptions& options) {
  if (!limits.prefix_cache || !options.workload.empty()) return ReplyCaching::kNone;
  return on_gpu(info) || limits.states > 0 ? ReplyCaching::kPrefillWhenIdle : ReplyCaching::kKeepPages;
}

bool has_work(const Settings& settings, const Scheduler::Limits& limits) {
  return settings.generates() || (settings.echo && settings.prompt_length() > 1) ||
         (settings.fill_cache && limits.prefix_cache && !settings.prompt.empty());
}

/// A step has all the beams of a search or none.
void check_room_for_beams(const Scheduler::Admission& search, const Scheduler::Limits& limits) {
  if (search.beams > limits.slots) {
    refuse_param("num_beams", "num_beams is {}, but max_batch is {}, and each beam is a sequence", search.beams,
                 limits.slots);
  }
  if (search.beams > limits.step_tokens) {
    refuse_param("num_beams", "num_beams is {}, but step_tokens is {}, and each beam takes one", search.beams,
                 limits.step_tokens);
  }
  if (limits.states > 0 && search.beams > limits.states) {
    refuse_param("num_beams",
                 "num_beams is {}, but each beam needs a recurrent state, and the cache holds {}; lower num_beams or "
                 "context, or raise memory",
                 search.beams, limits.states);
  }
  if (const std::int64_t pages = Scheduler::most_window_pages(search, limits); pages > limits.window_pages) {
    refuse_param("num_beams",
                 "num_beams {} needs a cache of {} tokens for the layers with a sliding window, but it holds {}; lower "
                 "num_beams or max_tokens, or raise max_batch, cache_tokens or memory",
                 search.beams, pages * limits.page_tokens, limits.window_pages * limits.page_tokens);
  }
  if (const std::int64_t pages = Scheduler::most_pages(search, limits.page_tokens); pages > limits.pages) {
    refuse_param("num_beams",
                 "num_beams {} needs a cache of {} tokens, but it holds {}; lower num_beams or max_tokens, or raise "
                 "max_batch, cache_tokens or memory",
                 search.beams, pages * limits.page_tokens, limits.pages * limits.page_tokens);
  }
}

/// The beams' tokens are not known on the host, so they cannot be computed again as a long sequence.
void check_beams_stay_short(const Scheduler::Admission& search, int short_context) {
  const int prompt_length = static_cast<int>(search.prompt.size());
  if (search.beams == 1 || prompt_length > short_context || search.max_length - 1 <= short_context) return;
  refuse_param("num_beams",
               "a beam search cannot grow past {} tokens, where this model's longrope changes its factors; set "
               "num_beams to 1, or max_tokens to {} at most",
               short_context, short_context + 1 - prompt_length);
}

std::string announce(const Device& device, const WeightFormats& formats, int full_context) {
  const BackendInfo& backend = device.backend->info();
  std::string line = "device " + backend.device;
  if (!backend.detail.empty()) line += fmt::format(" ({})", backend.detail);
  line += fmt::format(", tier {}, {}", backend.tier, name_of(backend.dtype));
  if (formats.names() != "none") line += " quantised to " + formats.names();
  if (!device.placement.empty()) line += "; placed as " + device.placement;
  if (!device.slow_part.empty()) line += ": " + device.slow_part;
  if (device.context < full_context) {
    line += fmt::format("; context lowered from {} to {} to fit in memory", full_context, device.context);
  }
  if (!device.passed_over.empty()) line += "; not on the GPU: " + device.passed_over;
  return line;
}

InputError cannot_generate(const Pooler& pooler) {
  return InputError(fmt::format("this model's task is to {}, not to generate", pooler.info.task), "model");
}

/// What the requests of one call share.
struct Submission {
  std::string_view client;
  PartyId party = 0;
  Clock::time_point time = Clock::now();
  SharedText shared;
  std::vector<std::shared_ptr<Job>> jobs;
};

}  // namespace

struct Engine::Impl {
  Impl(ModelFiles files, Device device, EngineInfo described, const Scheduler::Limits& scheduling,
       Speculator speculator, const EngineOptions& options)
      : info(std::move(described)),
        resolver(std::move(files.resolver)),
        longest(device.longest),
        interactive(options.interactive),
        limits(scheduling),
        reply_caching(reply_caching_of(info, limits, options)),
        constraints(resolver.tokenizer, info.vocabulary),
        loop(std::move(device.backend), limits, std::move(speculator)) {
    resolver.limits.context = device.context;
    if (resolver.tokenizer) tokenizer = Tokenizer(resolver);
  }

  /// Tokenizes and checks on the caller's thread, which leaves the loop only its steps.
  Settings settings_for(const Request& request, Submission& submission) const {
    Settings settings = resolver.settings_for(request, submission.shared);
    settings.party = submission.party;
    // With the length first, no salt can make one client's scope another's.
    settings.cache_scope = fmt::format("{}:{}{}", submission.client.size(), submission.client, request.cache_salt);
    if (!request.messages.empty() && !settings.beams) settings.reply_caching = reply_caching;
    if (settings.max_length > longest) {
      refuse_param("max_tokens", "the request may reach {} tokens, but the engine's workload was sized for {}",
                   settings.max_length, longest);
    }
    if (settings.source_length() > longest) {
      refuse_param("prompt", "the prompt has {} tokens, but the engine's workload was sized for {}",
                   settings.source_length(), longest);
    }
    if (settings.beams) {
      const Scheduler::Admission search = admission_of(settings);
      check_beams_stay_short(search, limits.short_context);
      check_room_for_beams(search, limits);
    }
    return settings;
  }

  /// Adds the request's job to the submission, unless it has nothing to compute.
  Stream open(const Request& request, Submission& submission) const {
    Settings settings = settings_for(request, submission);
    Result start{.prompt_token_ids = settings.source.empty() ? settings.prompt : settings.source,
                 .choices = std::vector<Completion>(settings.choices),
                 .seed = settings.seed,
                 .truncated_tokens = settings.truncated,
                 .default_max_tokens = settings.default_max_tokens,
                 .forces_end = settings.forces_end};
    const auto channel = std::make_shared<Channel>(std::move(start), submission.time, loop.cancel_flag());
    if (has_work(settings, limits)) {
      std::vector<Constraint> own = constraints.make(settings);
      submission.jobs.push_back(
          std::make_shared<Job>(std::move(settings), resolver.tokenizer, channel, std::move(own)));
    } else {
      channel->finish(FinishReason::kLength);
    }
    return Stream(channel);
  }

  EngineInfo info;
  RequestResolver resolver;
  std::optional<Tokenizer> tokenizer;
  int longest;
  bool interactive;
  std::atomic<PartyId> last_party = 0;
  Scheduler::Limits limits;
  ReplyCaching reply_caching;
  /// Outlives the loop, whose jobs use its threads.
  mutable ConstraintMaker constraints;
  StepLoop loop;
  GeneratorListing listing{info.device.substr(0, info.device.find(',')), [this] {
                             const EngineStats stats = loop.stats();
                             return stats.running_sequences + stats.waiting_sequences > 0;
                           }};
};

Engine::Engine(std::string_view model, const EngineOptions& options) {
  const DeviceChoice choice = choose_device(options);
  const LocalModel local = find_model(model, options);
  if (local.task != Task::kGenerate) {
    if (!options.draft.empty()) refuse_param("draft", "draft needs a model that generates, which {} does not", model);
    const PooledFiles pooled = open_pooled_model(local, options);
    pooler_ = start_pooler(pooled, choice, options);
    if (pooled.resolver.tokenizer) pooler_->tokenizer = Tokenizer(pooled.resolver);
    return;
  }
  ModelFiles files = open_model(local, options);
  if (options.refuse_bad_workload) {
    for (const Request& request : options.workload) files.resolver.settings_for(request);
  }
  const WeightFormats formats(files.model.program, choice.quantisation);
  auto [device, draft] = open_with_draft(files, choice, options);
  if (const auto& log = options.callbacks.on_log) {
    log(announce(device, formats, files.resolver.limits.context));
    if (const std::optional<std::string> line = formats.widening(device.backend->info().dtype)) log(*line);
    if (draft) log(draft->description);
  }
  EngineInfo info = describe(files, device, formats);
  if (draft) count_memory(*draft, info);
  if (options.interactive) measure(device, options, info);
  Scheduler::Limits limits = limits_of(device, info, options);
  // Only that last step then exports its hidden states.
  if (draft && draft->layer) limits.tail_tokens = LayerInputs::kMostRows;
  Speculator speculator = make_speculator(files.model.program, device.backend->info(), info, std::move(draft), options);
  impl_ = std::make_unique<Impl>(std::move(files), std::move(device), std::move(info), limits, std::move(speculator),
                                 options);
}

Engine::Engine(Engine&& other) noexcept = default;
Engine& Engine::operator=(Engine&& other) noexcept = default;
Engine::~Engine() = default;

const EngineInfo& Engine::info() const { return pooler_ ? pooler_->info : impl_->info; }

EngineStats Engine::stats() const { return pooler_ ? pooler_->stats() : impl_->loop.stats(); }

bool Engine::failed() const { return pooler_ ? pooler_->failed() : impl_->loop.failed(); }

const std::optional<Tokenizer>& Engine::tokenizer() const { return pooler_ ? pooler_->tokenizer : impl_->tokenizer; }

Stream Engine::submit(const Request& request) { return std::move(submit(std::span(&request, 1)).front()); }

std::vector<Stream> Engine::submit(std::span<const Request> requests) {
  std::vector<Stream> streams;
  if (pooler_) {
    const std::exception_ptr error = std::make_exception_ptr(cannot_generate(*pooler_));
    while (streams.size() < requests.size()) streams.emplace_back(std::make_shared<Channel>(error));
    return streams;
  }
  Submission submission{.party = impl_->interactive ? ++impl_->last_party : 0};
  for (const Request& request : requests) {
    try {
      streams.push_back(impl_->open(request, submission));
    } catch (const InputError&) {
      streams.emplace_back(std::make_shared<Channel>(std::current_exception()));
    }
  }
  impl_->loop.post(std::move(submission.jobs));
  return streams;
}

std::vector<Stream> Engine::submit_for(std::string_view client, std::span<const Request> requests) {
  if (pooler_) throw cannot_generate(*pooler_);
  Submission submission{.client = client, .party = ++impl_->last_party};
  std::vector<Stream> streams;
  streams.reserve(requests.size());
  for (const Request& request : requests) streams.push_back(impl_->open(request, submission));
  impl_->loop.post(std::move(submission.jobs));
  return streams;
}

Result Engine::generate(const Request& request) { return submit(request).result(); }

PendingTexts Engine::submit_texts(const TextRequest& request) {
  if (pooler_) return pooler_->submit(request);
  refuse_param("model", "this model's task is to generate, not to {}",
               request.query ? "rerank" : "embed; load it with the task embed for that");
}

Embeddings Engine::embed(std::vector<Prompt> texts, const TextOptions& options) {
  return submit_texts({.texts = std::move(texts), .options = options}).take();
}

Embeddings Engine::rerank(std::string query, std::vector<Prompt> documents, const TextOptions& options) {
  return submit_texts(
             {.texts = std::move(documents), .query = std::move(query), .options = options, .name = "documents"})
      .take();
}

std::string_view version() { return UNSPOOL_VERSION; }

}  // namespace unspool
