#pragma once

// Sampling as the kernels see it. The public calls and the engine both describe their rows in these terms. The rules
// are those of unspool/gpu/sample.h and beam.h.
//
// A chunk is kChunkTokens consecutive logits of a row. Every kernel spreads a row's chunks over several blocks, so that
// one row occupies the card, and the last block to finish a row merges their results. Floats are summed chunk by chunk
// in a fixed order, and all else is in integers, so a row's bits depend on that row alone. Rules are applied to a chunk
// as it is loaded, and the logits are never written.

#include "gpu/sampling/params.h"
#include "unspool/gpu/beam.h"
#include "unspool/gpu/runtime/memory.h"
#include "unspool/gpu/runtime/stream.h"

namespace unspool::gpu::sampling {

inline constexpr int kChunkTokens = 4096;
inline constexpr int kPageTokens = 16;
inline constexpr int kMaxAlternatives = 20;
inline constexpr int kMaxChildren = 2 * kMaxBeamWidth + kMaxBeamEndTokens;

/// A part of Job::words.
struct WordRange {
  int first = 0;
  int count = 0;
};

/// Lies in Job::words. A search's rows, and their results, are consecutive.
struct Search {
  int first_row = 0;
  int width = 0;
  /// The first step has one row, whose score is 0.
  int is_first = 0;
  int renormalize = 0;
  float diversity_rate = 0;
  /// Where the beams' slots are listed.
  int slots = 0;
  WordRange end_tokens;

  __host__ __device__ int rows() const { return is_first != 0 ? 1 : width; }
  /// How many of one row's tokens can reach the search's candidates.
  __host__ __device__ int children() const { return 2 * width + end_tokens.count; }
};

enum class Task : std::uint8_t { kIdle, kGreedy, kDraw, kBeam };

/// What is asked of one row of logits.
struct alignas(16) Row {
  SamplingParams params;
  Task task = Task::kIdle;
  /// No more than there are choosable tokens.
  int alternatives = 0;
  int forced = kNone;
  int slot = kNone;
  int result = 0;
  /// A token and the bits of its bias, in turn.
  WordRange biases;
  /// The words' tokens, with the last of each word complemented.
  WordRange banned_words;
  /// Places in Job::words, Job::masks and History::pages.
  int search = kNone;
  int mask = kNone;
  int pages = 0;
  int history_length = 0;

  __host__ __device__ bool has_top_p() const { return params.top_p < 1 || params.top_p_decay != 1; }
  __host__ __device__ bool filters() const { return task == Task::kDraw && (params.top_k > 0 || has_top_p()); }
  __host__ __device__ bool changes_values() const { return biases.count > 0 || params.penalises(); }
  __host__ __device__ bool bans_ngrams() const { return params.no_repeat_ngram_size > 0; }
  /// Whether anything but the mask changes the logits.
  __host__ __device__ bool has_rules() const { return changes_values() || bans_ngrams() || banned_words.count > 0; }
  /// A beam's own kernel takes its log-softmax, unless that is needed before.
  __host__ __device__ bool needs_summary() const {
    return task == Task::kBeam ? changes_values() || alternatives > 0 : task != Task::kIdle;
  }
};

/// With `pages`, tokens are [page][kPageTokens]. Without, they are [row][stride].
struct History {
  const int* tokens = nullptr;
  const int* pages = nullptr;
  std::int64_t stride = 0;
};

struct Alternative {
  int token;
  float logprob;
};

/// Indexed by Row::result. The kernels only write them, so they may lie in host memory.
struct Results {
  /// A token, kNotFinite or kNoTokenLeft. A beam's row gets 0 for a token, or kNoBeam.
  int* tokens = nullptr;
  float* logprobs = nullptr;
  /// kMaxAlternatives for each.
  Alternative* alternatives = nullptr;
  /// A search's start at its first row's result times the stride.
  BeamCandidate* candidates = nullptr;
  int candidate_stride = 0;
};

struct Slots {
  int* tokens = nullptr;
  int* parents = nullptr;
  float* scores = nullptr;
  /// The scores before the step, which may be the same array.
  const float* old_scores = nullptr;
};

/// Which kernels some row needs. Greedy rows take one, and so do beams whose rules only ban.
struct Needs {
  bool summary = false;
  bool histogram = false;
  bool draw = false;
  bool alternatives = false;
  bool beams = false;
};

struct RowState;
struct Histogram;

struct Scratch {
  struct Room {
    int rows = 0;
    int vocabulary = 0;
    /// The largest Search::children().
    int children = 0;
    bool filters = false;
    bool alternatives = false;
    bool draws_with_rules = false;
  };

  static Scratch carve(Carver& carver, const Room& room);

  /// Two for each row. They must start as zeros, and are left so. All else may hold anything.
  int* arrivals = nullptr;
  RowState* states = nullptr;
  /// Two for each chunk of each row.
  uint4* partials = nullptr;
  Histogram* histograms = nullptr;
  /// For the kernels after the first, a drawn row's whole chunks under its rules.
  float* ruled = nullptr;
  /// For each row, the tokens near a filter's threshold, or the keys of each chunk's best.
  unsigned long long* keys = nullptr;
  int key_stride = 0;
  BeamCandidate* children = nullptr;
  int child_stride = 0;
};

struct Job {
  /// Only the first `choosable` tokens are chosen, but all count in a log-softmax.
  Logits logits;
  int choosable = 0;
  const Row* rows = nullptr;
  /// The data of variable length that rows point into: biases, banned words, searches, slots and end tokens.
  const int* words = nullptr;
  /// Whether the kernel just before writes the rows and words.
  bool rows_are_fresh = false;
  /// A row's mask starts at Row::mask + row * mask_stride.
  const std::uint32_t* masks = nullptr;
  std::int64_t mask_stride = 0;
  History history;
  Slots slots;
  Results results;
  Scratch scratch;
};

void enqueue(const Queue& queue, const Needs& needs, Job job);

}  // namespace unspool::gpu::sampling
