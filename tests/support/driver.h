#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "backend/backend.h"

namespace unspool::test {

/// A sequence whose tokens are all known ahead, with what to ask about it.
struct Script {
  std::vector<TokenId> tokens;
  /// The tokens from here on are in the decode phase.
  int prompt_length = 0;
  /// Each offset is a position in the sequence, and they do not decrease.
  std::vector<Pick> picks;
  std::vector<int> pages;
  /// The positions before this one are already in the KV cache.
  int start = 0;
  /// For a model with an encoder. It is encoded with the first span, unless `start` says that this has been done.
  std::vector<TokenId> source;
  std::vector<int> source_pages;
  /// A page for every position. Where it is empty, run_together() lends pages, and passes each on to the next script
  /// that needs one as soon as the window has left it. Then no script of that run may have its own, or a `start`.
  std::vector<int> window_pages;
  /// As in Span.
  int state = 0;
  bool is_long = false;
  /// Each offset is a position in the sequence, and they rise.
  std::vector<Snapshot> snapshots;
};

/// Gives a script what the back end's other cache groups need: a window page for each of its pages, and the state of
/// sequence number `index`. Both count down from the end of their pools, so that they differ from pages and slots.
void join_cache_groups(Script& script, int index, const Capacity& capacity);
/// Whether a sequence of this length takes the long frequencies.
bool is_long(int length, const Capacity& capacity);

using BackendFactory = std::function<std::unique_ptr<Backend>(const Program&, const BackendOptions&)>;

/// A back end with as many window pages as `max_batch` whole contexts fill, for which it may get more slots.
std::unique_ptr<Backend> make_roomy_backend(const BackendFactory& make, const Program& program, BackendOptions options);

/// The longest span of each phase. A back end's capacity may cut a span shorter.
struct Chunking {
  int prefill = 1 << 20;
  int decode = 1;
};

/// Advances all the scripts together, as many in a step as fit, and gives each one's choices.
std::vector<std::vector<Choice>> run_together(Backend& backend, std::span<const Script> scripts,
                                              Chunking chunking = {});
std::vector<Choice> run_alone(Backend& backend, const Script& script, Chunking chunking = {});

/// A script's span of one token, without picks.
Span span_at(const Script& script, int position, TokenId token);
/// Encodes the script's source, if it has one, in a step without spans.
void encode(Backend& backend, const Script& script);
/// Caches the script's source and its first `length` tokens.
void prefill(Backend& backend, Script script, int length);

/// Submits `count` steps with up to `depth` in flight, and hands on each one's choices. Like run_together(), it sets
/// the window pages that a span has passed to -1.
void run_steps(Backend& backend, int count, int depth, const std::function<Step(int step)>& make,
               const std::function<void(int step, const std::vector<Choice>&)>& take);

struct Generation {
  int steps = 0;
  std::function<Pick(int script, int position)> pick;
  /// Keeps as many steps in flight as the back end takes, and never tells it a generated token.
  bool use_slots = false;
};

/// Generates from each script's prompt, which is already cached but for its last token.
std::vector<std::vector<Choice>> generate(Backend& backend, std::span<const Script> scripts,
                                          const Generation& generation);

/// `count` pages from `first` up.
std::vector<int> page_range(int first, int count);
std::vector<TokenId> random_tokens(int count, int vocabulary, std::uint64_t seed);

}  // namespace unspool::test
