#pragma once

// Applies a row's rules to one chunk. For biases and the history, the block marks in shared memory the tokens that fall
// in its chunk, and then each thread changes its own values. Other bans need no barrier: each warp finds its own.

#include "gpu/sampling/chunk.cuh"

namespace unspool::gpu::sampling {

/// A word for each token of the chunk.
struct alignas(16) Marks {
  static constexpr unsigned kBanned = 1U << 31;
  static constexpr unsigned kInPrompt = 1U << 30;
  /// The remaining bits count a token's places after the prompt.
  static constexpr unsigned kCount = kInPrompt - 1;

  __device__ __forceinline__ void clear() {
#pragma unroll
    for (int i = 0; i < Chunk::kEach; i += Chunk::kRun) *reinterpret_cast<uint4*>(words + Chunk::place(i)) = {};
    __syncthreads();
  }

  /// Calls change(value, mark) for each of the thread's tokens whose mark is not 0.
  template <class Change>
  __device__ __forceinline__ void apply(Chunk& chunk, Change change) const {
#pragma unroll
    for (int i = 0; i < Chunk::kEach; i += Chunk::kRun) {
      const uint4 run = *reinterpret_cast<const uint4*>(words + Chunk::place(i));
      if ((run.x | run.y | run.z | run.w) == 0) continue;
      const unsigned marks[] = {run.x, run.y, run.z, run.w};
#pragma unroll
      for (int j = 0; j < Chunk::kRun; ++j) {
        if (marks[j] != 0) chunk.values[i + j] = change(chunk.values[i + j], marks[j]);
      }
    }
  }

  unsigned words[kChunkTokens];
};

class RowHistory {
 public:
  __device__ RowHistory(const Job& job, const Row& row)
      : tokens_(job.history.tokens + row_index() * job.history.stride),
        pages_(job.history.pages != nullptr ? job.history.pages + row.pages : nullptr),
        length_(row.history_length) {}

  __device__ int length() const { return length_; }

  __device__ int operator[](unsigned position) const {
    return pages_ == nullptr ? tokens_[position] : in_page(pages_[position / kPageTokens], position);
  }

  /// Reads every kThreads-th token from `start` on, with all loads in flight together. Beyond the end it gives kNone.
  template <int kCount>
  __device__ __forceinline__ void read(int start, int (&tokens)[kCount]) const {
    const auto position = [&](int i) -> unsigned { return min(start + i * kThreads, length_ - 1); };
    if (pages_ == nullptr) {
#pragma unroll
      for (int i = 0; i < kCount; ++i) tokens[i] = tokens_[position(i)];
    } else {
#pragma unroll
      for (int i = 0; i < kCount; ++i) tokens[i] = pages_[position(i) / kPageTokens];
#pragma unroll
      for (int i = 0; i < kCount; ++i) tokens[i] = in_page(tokens[i], position(i));
    }
#pragma unroll
    for (int i = 0; i < kCount; ++i) tokens[i] = start + i * kThreads < length_ ? tokens[i] : kNone;
  }

  /// Whether the `count` tokens before `position` are also the last ones.
  __device__ bool repeats_before(int position, int count) const {
    if (position < count) return false;
#pragma unroll 1
    for (int back = 1; back <= count; ++back) {
      if ((*this)[position - back] != (*this)[length_ - back]) return false;
    }
    return true;
  }

  /// Whether it ends with the rest of the bad word whose last token is words[last].
  __device__ bool leads_to(const int* words, int last) const {
#pragma unroll 1
    for (int back = 1; back <= last && words[last - back] >= 0; ++back) {
      if (back > length_ || (*this)[length_ - back] != words[last - back]) return false;
    }
    return true;
  }

 private:
  __device__ int in_page(int page, unsigned position) const {
    return tokens_[std::int64_t{page} * kPageTokens + position % kPageTokens];
  }

  const int* tokens_;
  const int* pages_;
  int length_;
};

__device__ __forceinline__ float capped(float value) { return fminf(value, FLT_MAX); }

__device__ __forceinline__ void add_biases(const int* pairs, int words, Chunk& chunk, Marks& marks) {
  marks.clear();
#pragma unroll 1
  for (int i = 2 * thread_index(); i < words; i += 2 * kThreads) {
    if (chunk.holds(pairs[i])) marks.words[pairs[i] - chunk.first] = pairs[i + 1];
  }
  __syncthreads();
  marks.apply(chunk, [](float value, unsigned bias) { return capped(value + __uint_as_float(bias)); });
}

__device__ __forceinline__ void mark_history(const SamplingParams& params, const RowHistory& history,
                                             const Chunk& chunk, Marks& marks) {
  constexpr int kInFlight = 8;
  const bool penalises = params.penalises();
  const int ngram = params.no_repeat_ngram_size;
  const int prompt_length = params.prompt_length;
#pragma unroll 1
  for (int start = thread_index(); start < history.length(); start += kInFlight * kThreads) {
    int tokens[kInFlight];
    history.read(start, tokens);
    unsigned held = 0;
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      if (!chunk.holds(tokens[i])) continue;
      held |= 1U << i;
      unsigned* mark = marks.words + (tokens[i] - chunk.first);
      if (penalises && start + i * kThreads < prompt_length) atomicOr(mark, Marks::kInPrompt);
      if (penalises && start + i * kThreads >= prompt_length) atomicAdd(mark, 1U);
    }
    for (; ngram > 0 && held != 0; held &= held - 1) {
      const int position = start + (__ffs(held) - 1) * kThreads;
      if (!history.repeats_before(position, ngram - 1)) continue;
      atomicOr(marks.words + (history[position] - chunk.first), Marks::kBanned);
    }
  }
}

/// The rules that need the whole block. All of its threads call this.
__device__ __forceinline__ void apply_marks(const Job& job, const Row& row, Chunk& chunk, Marks& marks) {
  if (!row.changes_values() && !row.bans_ngrams()) return;
  const SamplingParams& params = row.params;
  if (row.biases.count > 0) add_biases(job.words + row.biases.first, row.biases.count, chunk, marks);
  if (!params.penalises() && !row.bans_ngrams()) return;
  marks.clear();
  mark_history(params, RowHistory(job, row), chunk, marks);
  const float repetition = params.repetition_penalty;
  const float frequency = params.frequency_penalty;
  const float presence = params.presence_penalty;
  __syncthreads();
  marks.apply(chunk, [=](float value, unsigned mark) {
    if ((mark & Marks::kBanned) != 0 || value == -INFINITY) return -INFINITY;
    value = capped(value < 0 ? value * repetition : value / repetition);
    const auto count = static_cast<float>(mark & Marks::kCount);
    return count > 0 ? capped(value - capped(count * frequency + presence)) : value;
  });
}

/// Unless the row has no mask, bit 0 tells whether the token is allowed, and the next bits the rest of its run.
__device__ __forceinline__ unsigned mask_bits(const Job& job, const Row& row, unsigned token) {
  return job.masks[row.mask + row_index() * job.mask_stride + token / 32] >> token % 32;
}

/// Each of these gives bits for Chunk::ban(), and reads none of the chunk's values, which may still be on their way.
__device__ __forceinline__ unsigned masked_tokens(const Job& job, const Row& row, const Chunk& chunk) {
  if (row.mask == kNone) return 0;
  const int last = static_cast<int>(job.logits.shape.vocabulary) - 1;
  unsigned banned = 0;
#pragma unroll
  for (int i = 0; i < Chunk::kEach; i += Chunk::kRun)
    banned |= (~mask_bits(job, row, min(chunk.token(i), last)) & 0xf) << i;
  return banned;
}

__device__ __forceinline__ unsigned banned_tokens(const Job& job, const Row& row, const Chunk& chunk) {
  unsigned banned = masked_tokens(job, row, chunk);
  if (row.banned_words.count == 0) return banned;
  const int* words = job.words + row.banned_words.first;
#pragma unroll 1
  for (int first = 0; first < row.banned_words.count; first += kWarpSize) {
    const int last = first + lane_index();
    const int token = last < row.banned_words.count ? ~words[last] : kNone;
    const bool bans = chunk.holds(token) && RowHistory(job, row).leads_to(words, last);
    for (unsigned lanes = ptx::ballot(bans); lanes != 0; lanes &= lanes - 1) {
      banned |= chunk.bit_of(value_of_lane(token, __ffs(lanes) - 1));
    }
  }
  return banned;
}

}  // namespace unspool::gpu::sampling
