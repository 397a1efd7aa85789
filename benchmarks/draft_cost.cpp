// Usage: draft_cost_benchmark MODEL [QUANTIZE [DEVICE]]
// Times the steps that check 8 and 16 drafts of one sequence, beside a plain step. A bare config gets random weights.

#include <fmt/core.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <exception>
#include <numeric>
#include <vector>

#include "base/arithmetic.h"
#include "base/fail.h"
#include "engine/load/device.h"

namespace unspool {
namespace {

constexpr int kPromptTokens = 512;
constexpr int kContext = 1024;
constexpr int kSteps = 16;
constexpr int kRounds = 5;

Span span_of(const Backend& backend, Phase phase, int position, int tokens) {
  Span span{.phase = phase,
            .position = position,
            .tokens = std::vector<TokenId>(tokens),
            .pages = std::vector<int>(ceil_div(position + tokens, backend.capacity().page_tokens))};
  std::iota(span.tokens.begin(), span.tokens.end(), 0);
  std::iota(span.pages.begin(), span.pages.end(), 0);
  return span;
}

// As in the engine, plain steps are submitted ahead, but the host reads a step of drafts before it submits the next.
double step_ms(Backend& backend, int drafts) {
  Span span = span_of(backend, Phase::kDecode, kPromptTokens, 1 + drafts);
  for (int offset = 0; offset <= drafts; ++offset) span.picks.push_back({.offset = offset});
  const Step step{.spans = {span}};
  const int in_flight = drafts == 0 ? backend.capacity().steps_in_flight : 1;

  std::vector<double> rounds;
  for (int round = 0; round < kRounds; ++round) {
    const auto start = std::chrono::steady_clock::now();
    for (int submitted = 0, collected = 0; collected < kSteps; ++collected) {
      for (; submitted < std::min(kSteps, collected + in_flight); ++submitted) backend.submit(step);
      backend.collect();
    }
    rounds.push_back(std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count());
  }
  std::ranges::sort(rounds);
  return rounds[kRounds / 2] / kSteps;
}

void run(const char* model, const EngineOptions& options) {
  const DeviceChoice choice = choose_device(options);
  const ModelFiles files = open_model(model, options);
  if (files.resolver.limits.has_encoder) fail("{} has an encoder: only a model without one can be timed", model);
  const Device device = open_device(files, choice, options);
  Backend& backend = *device.backend;
  const int chunk = backend.capacity().step_tokens;
  for (int position = 0; position < kPromptTokens; position += chunk) {
    backend.submit({.spans = {span_of(backend, Phase::kPrefill, position, std::min(chunk, kPromptTokens - position))}});
    backend.collect();
  }

  const double plain = step_ms(backend, 0);
  fmt::print("{} ({}), quantize {}: plain {:.2f} ms", backend.info().device, backend.info().tier, options.quantize,
             plain);
  for (const int drafts : {4, 8, 16}) {
    const double ms = step_ms(backend, drafts);
    fmt::print(" | {} drafts {:.2f} ms, {:.2f}x", drafts, ms, ms / plain);
  }
  fmt::print("\n");
}

}  // namespace
}  // namespace unspool

int main(int argc, char** argv) {
  if (argc < 2 || argc > 4) {
    std::fputs("usage: draft_cost_benchmark MODEL [none|fp8|int8|int4 [DEVICE]]\n", stderr);
    return 2;
  }
  try {
    unspool::run(argv[1], {.device = argc > 3 ? argv[3] : "auto",
                           .context = unspool::kContext,
                           .max_batch = 32,
                           .allow_random_weights = true,
                           .quantize = argc > 2 ? argv[2] : "none"});
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
