#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "backend/sampling/rules.h"
#include "gpu/sampling/params.h"
#include "unspool/token.h"

namespace unspool {

inline constexpr int kMaxAlternatives = 20;
inline constexpr int kMaxBeams = 64;

/// On a GPU prefill and decode sum in different orders, so a token keeps its phase when it is computed again.
enum class Phase { kPrefill, kDecode };

using gpu::sampling::SamplingParams;

using SharedMask = std::shared_ptr<const std::vector<std::uint32_t>>;

/// Asks to sample or score from the logits that follow one token, and gets one Choice. Several picks may name the same
/// token.
struct Pick {
  /// Which of the span's tokens.
  int offset = 0;
  SamplingParams sampling;
  /// Scores this token instead of choosing one, whatever the rules say. In a beam it is the only candidate, and adds 0.
  std::optional<TokenId> forced;
  /// How many of the likeliest tokens to report, whatever the rules say, up to kMaxAlternatives.
  int alternatives = 0;
  /// Where the back end keeps the token for a later Span::first_token_slot. Below Capacity::slots.
  std::optional<int> slot;
  /// Null is none.
  std::shared_ptr<const Rules> rules;
  /// Unless null, only tokens whose bit is set may be chosen: bit id % 32 of word id / 32. It covers the vocabulary.
  SharedMask allowed;
  /// Its mask follows the step, through Backend::supply_masks(). Only with Capacity::takes_late_masks.
  bool allowed_later = false;
};

/// Keeps the recurrent state as it is after one of a span's tokens.
struct Snapshot {
  int offset = 0;
  /// Below Capacity::states. No other span or snapshot of the step names it.
  int state = 0;
};

/// Consecutive tokens of one sequence, all in one phase. A step holds at most one span of a sequence.
struct Span {
  Phase phase = Phase::kPrefill;
  /// The position of the first token. All earlier positions are in the KV cache.
  int position = 0;
  std::vector<TokenId> tokens;
  /// Replaces tokens[0] with the token that an earlier step left in this slot, which the host may not have seen yet. A
  /// slot that a step reads may be written by that same span's picks, but by no other span's.
  std::optional<int> first_token_slot;
  /// The sequence's KV cache pages in order, as far as the span's last token at least.
  std::vector<int> pages;
  std::vector<Pick> picks;
  /// With an encoder: the Source that this step or an earlier one encodes for the sequence.
  int source_length = 0;
  std::vector<int> source_pages;
  /// With Capacity::window: like `pages`, for the layers of that group. Entries before Capacity::first_window_page()
  /// are not read, and may be anything.
  std::vector<int> window_pages;
  /// With Capacity::states: the sequence's recurrent state, which the span advances to its last token. It must stand
  /// at `position`; at position 0 it is not read. No other span of the step names it.
  int state = 0;
  /// In rising order of their offsets.
  std::vector<Snapshot> snapshots;
  /// Whether the sequence is longer than Capacity::short_context. All that its cache holds was computed with the same.
  bool is_long = false;
};

/// The whole input of an encoder. Its pages are like any others, and hold what the decoder's cross-attention reads.
struct Source {
  std::vector<TokenId> tokens;
  std::vector<int> pages;
};

/// A token after one of a search's beams.
struct BeamCandidate {
  /// The index of that beam.
  int parent = 0;
  TokenId token = 0;
  /// The parent's score plus the token's log-probability under the rules, in fp32.
  float score = 0;
  /// The model's own.
  float logprob = 0;

  bool operator==(const BeamCandidate&) const = default;
};

/// One step of a beam search. Each of its `width` beams keeps its slot and its pages for the whole search, and in each
/// step continues one of the last step's beams, its parent. A beam whose score is -infinity is empty.
///
/// The first step has one span, which ends the prompt, and whose last pick is the search's. Its pages are beam 0's.
/// Later steps have a decode span for each beam, of one token and one pick. Such a span lists the prompt's full pages
/// and then the beam's own, and its token is not read. The back end makes the beam continue its parent: it copies the
/// parent's unfinished page, and remembers under the beam's slot in whose pages the earlier tokens lie. It does
/// the same with window pages, and copies the parent's state to the beam's.
///
/// The rules act on log-probabilities here, and so do the penalties. A pick's filters and slot are unused. Candidates
/// rank by score minus diversity_rate times their rank among their siblings, from 0. Ties go to the lower beam, and
/// then to the earlier sibling; among siblings, to the lower id. A score of -infinity is no candidate.
struct BeamStep {
  /// The search's spans are consecutive.
  int first_span = 0;
  bool is_first = false;
  /// One for each beam.
  std::vector<int> slots;
  /// How many pages the prompt fills.
  int shared_pages = 0;
  /// What each beam continues, as seat_beams() in beams.h gives it. Where this is empty in a later step, the back end
  /// seats the first candidates of the search's last step that are not end tokens, which the host may not have seen.
  std::vector<BeamCandidate> beams;
  std::vector<TokenId> end_tokens;
  float diversity_rate = 0;
  /// Takes the log-softmax over the whole vocabulary again after the rules.
  bool renormalize = false;

  int width() const { return static_cast<int>(slots.size()); }
  int spans() const { return is_first ? 1 : width(); }
};

/// Of a page, a window page or a state.
struct PageCopy {
  int from = 0;
  int to = 0;
};

/// One batch of work, in which prefill and decode may be mixed.
struct Step {
  /// Made first, in order.
  std::vector<PageCopy> copies;
  std::vector<Span> spans;
  /// Encoded after the copies and before the spans. They have Capacity::step_tokens and `slots` to themselves.
  std::vector<Source> sources;
  std::vector<BeamStep> searches;
  /// Like `copies`.
  std::vector<PageCopy> window_copies;
  std::vector<PageCopy> state_copies;
  /// A row of Program::input_width() for each token of the spans, in order. Backend::submit() reads them.
  std::span<const float> inputs;
  /// Unless empty, takes such a row of Outputs::exported for each token, by the time that the step is collected.
  std::span<float> outputs;
};

/// The result of one Pick.
struct Choice {
  /// False where the model's row held a NaN or +infinity, or no finite choosable logit. The token is then 0.
  bool finite = true;
  TokenId token = 0;
  /// The model's own, over its whole vocabulary, before temperature and filters.
  float logprob = 0;
  /// Likeliest first, ties to the lower id. No more than there are choosable tokens.
  std::vector<TokenLogprob> alternatives;
  /// Whether the row was finite, but the rules left no token. The token is then 0. Never set for a beam.
  bool blocked = false;
  /// In the choice of a search's first span: its best candidates in order, twice as many as its width where there are
  /// enough, not counting end tokens that do not rank within the width, which are left out. The token and logprob of a
  /// search's choices are 0, and the choice of an empty beam is finite.
  std::vector<BeamCandidate> candidates;

  bool operator==(const Choice&) const = default;
};

}  // namespace unspool
