#include "engine/load/warm_up.h"

#include <algorithm>
#include <array>
#include <chrono>
#include <numeric>

#include "base/arithmetic.h"

namespace unspool {
namespace {

constexpr double kChunkSeconds = 0.1;
/// No timed step starts that is expected to end later than this.
constexpr double kMeasuringSeconds = 1.3;
constexpr double kPreparingSeconds = 0.5;
constexpr int kFirstPrefillTokens = 8;
/// Fewer take hardly less time where weights come from host memory.
constexpr int kFirstStreamedTokens = 512;

/// Makes steps of one sequence of zeros, and times them.
class Rehearsal {
 public:
  Rehearsal(Backend& backend, const WarmUpOptions& options) : backend_(backend), options_(options) {}

  Step prefill(int tokens) const {
    if (!options_.has_encoder) {
      return {.spans = {placed({.tokens = std::vector<TokenId>(tokens)})}};
    }
    Step step = decode(1, {}, tokens);
    step.sources.push_back({.tokens = std::vector<TokenId>(tokens), .pages = step.spans.front().source_pages});
    return step;
  }

  /// The last of `length` tokens. Those before it are whatever their pages hold.
  Step decode(int length, const SamplingParams& sampling, int source_length = 1) const {
    Span span = placed(
        {.phase = Phase::kDecode, .position = length - 1, .tokens = {0}, .picks = {{.sampling = sampling, .slot = 0}}});
    if (options_.has_encoder) {
      span.source_length = source_length;
      span.source_pages = pages(ceil_div(options_.longest, backend_.capacity().page_tokens), source_length);
    }
    return {.spans = {span}};
  }

  double run(const Step& step) {
    const auto start = std::chrono::steady_clock::now();
    backend_.submit(step);
    backend_.collect();
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  }

  /// The best of a few runs, or of one where that is slow.
  double measure(const Step& step) {
    if (options_.prepares_shapes) run(step);
    double best = run(step);
    double total = best;
    for (int runs = 1; runs < 3 && total < kChunkSeconds; ++runs) {
      const double seconds = run(step);
      best = std::min(best, seconds);
      total += seconds;
    }
    measured_seconds_ += total;
    return std::max(best, 1e-6);
  }

  bool has_time_for(double seconds) const { return measured_seconds_ + seconds < kMeasuringSeconds; }

 private:
  Span placed(Span span) const {
    const Capacity& capacity = backend_.capacity();
    const int length = span.position + static_cast<int>(span.tokens.size());
    span.pages = pages(0, length);
    if (capacity.window > 0) {
      for (const int page : span.pages) span.window_pages.push_back(page % capacity.window_pages);
    }
    span.is_long = capacity.short_context > 0 && length > capacity.short_context;
    return span;
  }

  std::vector<int> pages(int first, int tokens) const {
    std::vector<int> pages(ceil_div(tokens, backend_.capacity().page_tokens));
    std::iota(pages.begin(), pages.end(), first);
    return pages;
  }

  Backend& backend_;
  WarmUpOptions options_;
  double measured_seconds_ = 0;
};

// A CUDA graph serves one kind of sampling, and a range of lengths that ends at one of these.
void prepare_shapes(Rehearsal& rehearsal, int longest) {
  constexpr std::array kLengths{256, 512, 1024, 1536, 2048, 3072, 4096, 6144, 8192};
  constexpr std::array kSamplings{SamplingParams{}, SamplingParams{.temperature = 1},
                                  SamplingParams{.temperature = 1, .top_k = 40, .top_p = 0.9F}};
  double seconds = 0;
  for (const int length : kLengths) {
    for (const SamplingParams& sampling : kSamplings) {
      seconds += rehearsal.run(rehearsal.decode(std::min(length, longest), sampling));
    }
    if (length >= longest || seconds > kPreparingSeconds) return;
  }
}

}  // namespace

Speed warm_up(Backend& backend, const WarmUpOptions& options) {
  const Capacity& capacity = backend.capacity();
  Rehearsal rehearsal(backend, options);
  if (options.has_encoder) rehearsal.run(rehearsal.prefill(1));
  double seconds = rehearsal.measure(rehearsal.decode(1, {}));
  Speed speed{.prefill_tokens_per_s = 1 / seconds, .decode_tokens_per_s = 1 / seconds};

  // Twice the tokens take at most twice the time. A device that is too slow to reach a page is underrated.
  const int most = std::min(options.longest, capacity.step_tokens);
  const int fewest = capacity.streams_weights ? kFirstStreamedTokens : kFirstPrefillTokens;
  for (int tokens = std::min(fewest, most); rehearsal.has_time_for(2 * seconds); tokens = std::min(2 * tokens, most)) {
    seconds = rehearsal.measure(rehearsal.prefill(tokens));
    speed.prefill_tokens_per_s = std::max(speed.prefill_tokens_per_s, tokens / seconds);
    if (tokens == most || (tokens >= capacity.page_tokens && 2 * seconds > kChunkSeconds)) break;
  }
  if (options.prepares_shapes) prepare_shapes(rehearsal, options.longest);
  return speed;
}

int chunk_tokens_for(const Speed& speed, const Capacity& capacity) {
  const double tokens = speed.prefill_tokens_per_s * kChunkSeconds;
  if (tokens >= capacity.step_tokens || capacity.streams_weights) return capacity.step_tokens;
  const int pages = std::max(1, static_cast<int>(tokens) / capacity.page_tokens);
  return std::min(pages * capacity.page_tokens, capacity.step_tokens);
}

}  // namespace unspool
