// Usage: expert_spread_benchmark MODEL
// Shows how evenly a model's routers spread their tokens on the GPU, in the work that `unspool bench` times: a prompt
// of random tokens, and a batch that decodes greedily after such prompts. A bare config gets random weights.

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <exception>
#include <numeric>
#include <random>
#include <vector>

#include "backend/cuda/cuda_backend.h"
#include "base/arithmetic.h"
#include "base/fail.h"
#include "engine/load/device.h"

namespace unspool {
namespace {

constexpr int kLongPrompt = 2048;
constexpr int kSequences = 64;
constexpr int kPrompt = 512;
constexpr int kDecoded = 64;

/// Sequence i has the pages from i * pages_each on.
Span span_of(const Backend& backend, int sequence, int position, std::vector<TokenId> tokens) {
  const int page_tokens = backend.capacity().page_tokens;
  const int count = static_cast<int>(tokens.size());
  std::vector<int> pages(ceil_div(position + count, page_tokens));
  std::iota(pages.begin(), pages.end(), sequence * ceil_div(kPrompt + kDecoded, page_tokens));
  return {.phase = position == 0 ? Phase::kPrefill : Phase::kDecode,
          .position = position,
          .tokens = std::move(tokens),
          .pages = pages,
          .picks = {{.offset = count - 1}},
          .window_pages = pages,
          .state = sequence};
}

/// Beside what routers would give that chose uniformly at random.
void report(const char* work, const Backend& backend, int tokens) {
  const std::vector<std::vector<int>> loads = cuda::expert_loads(backend);
  if (loads.empty()) fail("the model has no experts");
  double used = 0;
  double expected = 0;
  double busiest = 0;
  for (const std::vector<int>& rows : loads) {
    const auto experts = static_cast<double>(rows.size());
    const double mean = std::accumulate(rows.begin(), rows.end(), 0.0) / experts;
    used += 1 - static_cast<double>(std::ranges::count(rows, 0)) / experts;
    expected += 1 - std::pow(1 - mean / tokens, tokens);
    busiest += std::ranges::max(rows) / mean;
  }
  const auto layers = static_cast<double>(loads.size());
  fmt::print("{}: {:.1f}% of the experts have a token (uniform: {:.1f}%), and the busiest has {:.2f} times the mean\n",
             work, 100 * used / layers, 100 * expected / layers, busiest / layers);
}

void run(const char* model) {
  const EngineOptions options{
      .device = "cuda", .context = kLongPrompt, .max_batch = kSequences, .allow_random_weights = true};
  const ModelFiles files = open_model(model, options);
  const Device device = open_device(files, choose_device(options), options);
  Backend& backend = *device.backend;
  std::minstd_rand random;
  std::uniform_int_distribution<TokenId> any_token(0, files.resolver.limits.vocabulary - 1);
  const auto prefill = [&](int sequence, int length) {
    std::vector<TokenId> tokens(length);
    std::ranges::generate(tokens, [&] { return any_token(random); });
    backend.submit({.spans = {span_of(backend, sequence, 0, tokens)}});
    return backend.collect().front();
  };
  prefill(0, kLongPrompt);
  report("a prompt of 2,048 tokens", backend, kLongPrompt);

  std::vector<Choice> choices(kSequences);
  for (int i = 0; i < kSequences; ++i) choices[i] = prefill(i, kPrompt);
  for (int position = kPrompt; position < kPrompt + kDecoded; ++position) {
    Step step;
    for (int i = 0; i < kSequences; ++i) step.spans.push_back(span_of(backend, i, position, {choices[i].token}));
    backend.submit(step);
    choices = backend.collect();
  }
  report("step 64 of 64 sequences", backend, kSequences);
}

}  // namespace
}  // namespace unspool

int main(int argc, char** argv) {
  if (argc != 2) {
    std::fputs("usage: expert_spread_benchmark MODEL\n", stderr);
    return 2;
  }
  try {
    unspool::run(argv[1]);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
