#include <fmt/core.h>
#include <sys/resource.h>

#include <algorithm>
#include <fstream>
#include <limits>
#include <random>
#include <vector>

#include "base/fail.h"
#include "cli/commands/commands.h"
#include "cli/io/output.h"
#include "cli/terminal/console.h"

namespace unspool::cli {
namespace {

constexpr int kDefaultMaxTokens = 128;
/// The most that EngineOptions::max_batch may be.
constexpr int kMaxSlots = 4096;

struct Figures {
  /// Until every request of the batch has its first token.
  double first_token_ms = 0;
  /// From before the requests are submitted until all results are in hand.
  double total_ms = 0;
  double prompt_tokens_per_s = 0;
  /// The tokens after each choice's first, over the time after the batch's very first token. Of a beam
  /// search, only the choices that it returns count.
  double decode_tokens_per_s = 0;
};

double per_second(std::size_t tokens, double ms) { return ms > 0 ? static_cast<double>(tokens) * 1000 / ms : 0; }

Figures time_batch(Engine& engine, const std::vector<Request>& requests, int max_tokens) {
  std::vector<Result> results;
  results.reserve(requests.size());
  const Clock::time_point start = Clock::now();
  for (const Stream& stream : engine.submit(requests)) results.push_back(stream.result());
  Figures figures{.total_ms = seconds_since(start) * 1000};

  double earliest_ms = std::numeric_limits<double>::infinity();
  std::size_t prompt_tokens = 0;
  std::size_t later_tokens = 0;
  for (const Result& result : results) {
    earliest_ms = std::min(earliest_ms, result.timings.first_token_ms);
    figures.first_token_ms = std::max(figures.first_token_ms, result.timings.first_token_ms);
    prompt_tokens += result.prompt_token_ids.size();
    for (const Completion& choice : result.choices) {
      if (std::ssize(choice.token_ids) != max_tokens) {
        fail("a request ended after {} tokens of {}", choice.token_ids.size(), max_tokens);
      }
      later_tokens += max_tokens - 1;
    }
  }
  figures.prompt_tokens_per_s = per_second(prompt_tokens, figures.first_token_ms);
  figures.decode_tokens_per_s = per_second(later_tokens, figures.total_ms - earliest_ms);
  return figures;
}

double median(std::vector<Figures> runs, double Figures::*figure) {
  std::ranges::sort(runs, {}, figure);
  return (runs[(runs.size() - 1) / 2].*figure + runs[runs.size() / 2].*figure) / 2;
}

// getrusage() also counts the parent's memory from before exec, so it serves only where /proc does not say.
std::size_t peak_resident_bytes() {
  std::ifstream status("/proc/self/status");
  std::size_t kibibytes = 0;
  for (std::string word; status >> word;) {
    if (word == "VmHWM:" && status >> kibibytes) return kibibytes * 1024;
  }
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return static_cast<std::size_t>(usage.ru_maxrss) * 1024;
}

std::size_t peak_memory_bytes(const EngineInfo& info) {
  return info.device.starts_with("cuda") ? info.weight_bytes + info.workspace_bytes + info.cache_bytes
                                         : peak_resident_bytes();
}

/// Of all runs, with the one that warms up. Empty without a draft model.
std::string report_drafts(const EngineStats& stats, const Arguments& arguments) {
  if (arguments.engine.draft.empty()) return "";
  return fmt::format(fmt::runtime(arguments.json ? R"(,"accepted_tokens":{},"drafted_tokens":{})"
                                                 : "accepted    {:10} of {} drafted tokens\n"),
                     stats.accepted_tokens, stats.drafted_tokens);
}

std::string report(const std::vector<Figures>& runs, const Engine& engine, const Arguments& arguments, int max_tokens) {
  constexpr std::string_view kJson =
      R"({{"first_token_ms":{0:.4f},"total_ms":{1:.4f},"prompt_tokens_per_s":{2:.3f},"decode_tokens_per_s":{3:.3f},)"
      R"("peak_memory_bytes":{4},"device":"{6}","tier":"{7}","dtype":"{8}","prompt_tokens":{9},"max_tokens":{10},)"
      R"("batch":{11},"repeats":{12},"weight_bytes":{13},"workspace_bytes":{14},"cache_bytes":{15},"max_batch":{16},)"
      R"("quantize":"{17}"{19}}})"
      "\n";
  constexpr std::string_view kTable =
      "{9} tokens in, {10} out, batch {11}; medians of {12} runs on {6} ({7}, {8}{18})\n"
      "first token {0:10.2f} ms\n"
      "total       {1:10.2f} ms\n"
      "prompt      {2:10.1f} tokens/s\n"
      "decode      {3:10.1f} tokens/s\n"
      "peak memory {5:10.1f} MB\n{19}";
  const EngineInfo& info = engine.info();
  const std::size_t peak = peak_memory_bytes(info);
  const std::string quantised = info.quantize == "none" ? "" : " quantised to " + info.quantize;
  return fmt::format(fmt::runtime(arguments.json ? kJson : kTable), median(runs, &Figures::first_token_ms),
                     median(runs, &Figures::total_ms), median(runs, &Figures::prompt_tokens_per_s),
                     median(runs, &Figures::decode_tokens_per_s), peak, static_cast<double>(peak) / 1e6, info.device,
                     info.tier, info.dtype, arguments.bench.prompt_tokens, max_tokens, arguments.bench.batch,
                     runs.size(), info.weight_bytes, info.workspace_bytes, info.cache_bytes, info.max_batch,
                     info.quantize, quantised, report_drafts(engine.stats(), arguments));
}

/// The engine lowers this to what the workload can fill. Only it knows how many beams the model itself asks for.
int slots_for(const Request& request, int batch) {
  const std::int64_t each = std::max(request.num_beams.value_or(1), request.n.value_or(1));
  if (batch * each > kMaxSlots && each <= kMaxSlots) {
    refuse_param("batch",
                 "--batch {} with {} sequences each makes {}, but at most {} run at once: lower it, or give "
                 "--max-batch to let them take turns",
                 batch, each, batch * each, kMaxSlots);
  }
  return kMaxSlots;
}

void check_context(const EngineInfo& info, int prompt_tokens, int max_tokens) {
  if (info.has_encoder && max_tokens >= info.context) {
    refuse_param("max_tokens", "a start token and {} more do not fit in the context of {}", max_tokens, info.context);
  }
  if (!info.has_encoder && max_tokens > info.context - prompt_tokens) {
    refuse_param("max_tokens", "{} prompt tokens and {} more do not fit in the context of {}", prompt_tokens,
                 max_tokens, info.context);
  }
}

}  // namespace

ExitStatus bench(const Arguments& arguments) {
  const Arguments::Bench& shape = arguments.bench;
  Request request = arguments.request;
  const int max_tokens = request.max_tokens.value_or(kDefaultMaxTokens);
  if (max_tokens == 0) refuse_param("max_tokens", "bench needs a max_tokens of 1 or more");
  request.max_tokens = max_tokens;
  request.ignore_eos = true;
  request.stop.emplace();
  request.truncate = false;
  request.prompt = std::vector<TokenId>(shape.prompt_tokens);

  EngineOptions options = arguments.engine;
  options.allow_random_weights = true;
  options.prefix_cache = false;
  options.speculate = options.speculate && !options.draft.empty();
  options.workload.assign(shape.batch, request);
  options.refuse_bad_workload = true;
  if (options.max_batch == 0) options.max_batch = slots_for(request, shape.batch);
  Engine engine(arguments.model, options);
  const EngineInfo& info = engine.info();
  check_context(info, shape.prompt_tokens, max_tokens);

  std::minstd_rand random;
  std::uniform_int_distribution<TokenId> any_token(0, info.prompt_vocabulary - 1);
  std::vector<Request>& requests = options.workload;
  std::vector<Figures> runs;
  for (int run = 0; run <= shape.repeats; ++run) {
    for (Request& each : requests) {
      std::ranges::generate(std::get<std::vector<TokenId>>(each.prompt), [&] { return any_token(random); });
    }
    const Figures figures = time_batch(engine, requests, max_tokens);
    if (run > 0) runs.push_back(figures);
  }
  Output("-").write(report(runs, engine, arguments, max_tokens));
  return kDone;
}

}  // namespace unspool::cli
