#include "server/protocols/host.h"

#include <algorithm>
#include <atomic>
#include <bit>
#include <chrono>
#include <random>
#include <utility>

#include "base/fail.h"
#include "request/sampling_fields.h"

namespace unspool::server {
namespace {

// A prompt that is not cached takes about this long, and less than that would be of little use as context.
constexpr double kColdPromptSeconds = 2;
constexpr double kLeastEditorContext = 512;
constexpr double kMostEditorContext = 8192;
constexpr int kEditorContextStep = 256;

/// The tokens a second that a modest device of this kind would prefill. It is never measured, since the budgets shape
/// the prompt, and a busy machine must give the same text.
double nominal_speed(const EngineInfo& info) {
  constexpr double kOnCpu = 1.2e11;
  const bool fetches_experts = info.host_bytes > 0 && !info.device.ends_with("cpu");
  const double on_gpu = info.tier == "simt" || fetches_experts ? 4e12 : info.tier == "mma" ? 4e13 : 4e14;
  const double operations = info.device.starts_with("cuda") ? on_gpu / (1 + info.cpu_share * on_gpu / kOnCpu) : kOnCpu;
  return operations / (2 * static_cast<double>(info.active_weights));
}

int editor_context_for(const EngineInfo& info, int given) {
  if (info.task != "generate") return 0;
  if (given > 0) return std::min(given, info.context);
  const auto tokens =
      static_cast<int>(std::clamp(nominal_speed(info) * kColdPromptSeconds, kLeastEditorContext, kMostEditorContext));
  return std::min(tokens - tokens % kEditorContextStep, info.context);
}

// A suffix is computed at every key, so it may take only a part of the time that an editor waits.
std::optional<int> editor_suffix_for(const EngineInfo& info, int given_context) {
  constexpr double kSeconds = 0.1;
  constexpr double kLeast = 32;
  if (given_context > 0) return std::nullopt;
  return std::bit_floor(static_cast<unsigned>(std::clamp(nominal_speed(info) * kSeconds, kLeast, kMostEditorContext)));
}

}  // namespace

Host::Host(Engine& served, ServiceOptions given)
    : engine(served),
      options(std::move(given)),
      editor_context(editor_context_for(served.info(), options.editor_context)),
      editor_suffix(editor_suffix_for(served.info(), options.editor_context)),
      chats(served.tokenizer() && !served.tokenizer()->chat_template().empty()),
      started(unix_seconds()) {}

void Host::check_choices(std::string_view field, std::optional<int> count) const {
  if (!count || (*count >= 1 && *count <= options.limits.choices)) return;
  refuse_param(std::string(field), "{} must be between 1 and {}, not {}", field, options.limits.choices, *count);
}

void Host::add_editor_defaults(const Body& body, Request& request) const {
  if (!body.has("truncate")) request.truncate = true;
  if (!request.max_prompt_tokens) {
    request.max_prompt_tokens = editor_context;
    if (!request.max_suffix_tokens) request.max_suffix_tokens = editor_suffix;
  }
  const bool can_heal = std::holds_alternative<std::string>(request.prompt) && !engine.info().has_encoder &&
                        request.num_beams.value_or(1) == 1;
  if (!request.token_healing) request.token_healing = can_heal && !request.echo;
}

const Tokenizer& Host::tokenizer() const {
  const std::optional<Tokenizer>& loaded = engine.tokenizer();
  if (!loaded) refuse("this route needs text, but the model has no tokenizer");
  return *loaded;
}

void RouteDefaults::apply(Request& request) const {
  if (!request.max_tokens) request.max_tokens = std::max(max_tokens, request.min_tokens.value_or(0));
  if (request.temperature || request.num_beams > 1) return;
  // A filter asks for sampling, which a greedy default must not undo.
  if (temperature > 0 || !has_filter(request)) request.temperature = temperature;
  // A client that never asked for sampling is not refused for the way in which the model would sample.
  if (!has_filter(request)) switch_off_unimplemented_filters(request);
}

std::string new_completion_id(std::string_view prefix) {
  static std::atomic<std::uint64_t> next = [] {
    std::random_device entropy;
    return std::uniform_int_distribution<std::uint64_t>()(entropy);
  }();
  return fmt::format("{}{:016x}", prefix, next++);
}

std::int64_t unix_seconds() { return std::chrono::system_clock::to_time_t(std::chrono::system_clock::now()); }

}  // namespace unspool::server
