#pragma once

// Applies a row's rules to one chunk. The block goes through the rules and the history, marks in shared memory the
// tokens that fall in its chunk, and then each thread changes its own values.

#include "gpu/sampling/chunk.cuh"

namespace unspool::gpu::sampling {

/// A word for each token of the chunk. Outside apply_rules(), each thread may use those of its own tokens.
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
    if (pages_ == nullptr) return tokens_[position];
    return tokens_[std::int64_t{pages_[position / kPageTokens]} * kPageTokens + position % kPageTokens];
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
  const int* tokens_;
  const int* pages_;
  int length_;
};

/// A chunk's marks, by token.
struct Marker {
  __device__ bool holds(int token) const { return static_cast<unsigned>(token) - first < kChunkTokens; }
  __device__ unsigned* at(int token) const { return marks.words + (token - first); }

  __device__ void ban(int token) {
    atomicOr(at(token), Marks::kBanned);
    any = true;
  }

  Marks& marks;
  unsigned first;
  bool any = false;
};

__device__ __forceinline__ float capped(float value) { return fminf(value, FLT_MAX); }

__device__ __forceinline__ void add_biases(const int* pairs, int words, Chunk& chunk, const Marker& marker) {
  marker.marks.clear();
  for (int i = 2 * thread_index(); i < words; i += 2 * kThreads) {
    if (marker.holds(pairs[i])) *marker.at(pairs[i]) = pairs[i + 1];
  }
  __syncthreads();
  marker.marks.apply(chunk, [](float value, unsigned bias) { return capped(value + __uint_as_float(bias)); });
}

__device__ __forceinline__ void mark_history(const RowRules& rules, const RowHistory& history, Marker& marker) {
  constexpr int kInFlight = 8;
  const bool penalises = rules.penalises();
  const int ngram = rules.no_repeat_ngram_size;
  const int prompt_length = rules.prompt_length;
  if (!penalises && ngram == 0) return;
  for (int start = thread_index(); start < history.length(); start += kInFlight * kThreads) {
    int tokens[kInFlight];
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      tokens[i] = start + i * kThreads < history.length() ? history[start + i * kThreads] : kNone;
    }
    unsigned held = 0;
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      if (!marker.holds(tokens[i])) continue;
      held |= 1U << i;
      if (!penalises) continue;
      marker.any = true;
      if (start + i * kThreads < prompt_length) {
        atomicOr(marker.at(tokens[i]), Marks::kInPrompt);
      } else {
        atomicAdd(marker.at(tokens[i]), 1U);
      }
    }
    for (; ngram > 0 && held != 0; held &= held - 1) {
      const int position = start + (__ffs(held) - 1) * kThreads;
      if (history.repeats_before(position, ngram - 1)) marker.ban(history[position]);
    }
  }
}

__device__ __forceinline__ void mark_words(const Job& job, const RowRules& rules, const RowHistory& history,
                                           Marker& marker) {
  const int* words = job.words + rules.bad_words.first;
#pragma unroll 1
  for (int i = thread_index(); i < rules.bad_words.count; i += kThreads) {
    if (marker.holds(~words[i]) && history.leads_to(words, i)) marker.ban(~words[i]);
  }
  if (history.length() >= rules.min_length) return;
#pragma unroll 1
  for (int i = thread_index(); i < rules.end_tokens.count; i += kThreads) {
    const int token = job.words[rules.end_tokens.first + i];
    if (marker.holds(token)) marker.ban(token);
  }
}

__device__ __forceinline__ void apply_mask(const Job& job, const Row& row, Chunk& chunk) {
  const std::uint32_t* mask = job.masks + row.mask + row_index() * job.mask_stride;
#pragma unroll
  for (int i = 0; i < Chunk::kEach; i += Chunk::kRun) {
    const unsigned token = chunk.token(i);
    const std::uint32_t bits = token < job.logits.shape.vocabulary ? mask[token / 32] >> token % 32 : 0;
#pragma unroll
    for (int j = 0; j < Chunk::kRun; ++j) chunk.values[i + j] = (bits >> j & 1) != 0 ? chunk.values[i + j] : -INFINITY;
  }
}

/// All of the block's threads call it. A banned token's value becomes -infinity.
__device__ __forceinline__ void apply_rules(const Job& job, const Row& row, Chunk& chunk, Marks& marks) {
  if (row.rules != kNone) {
    const auto& rules = in_words<RowRules>(job, row.rules);
    const RowHistory history(job, row);
    Marker marker{marks, static_cast<unsigned>(chunk.first)};
    if (rules.biases.count > 0) add_biases(job.words + rules.biases.first, rules.biases.count, chunk, marker);
    marks.clear();
    mark_history(rules, history, marker);
    mark_words(job, rules, history, marker);
    if (__syncthreads_or(marker.any ? 1 : 0) != 0) {
      const float repetition = rules.repetition_penalty;
      const float frequency = rules.frequency_penalty;
      const float presence = rules.presence_penalty;
      marks.apply(chunk, [=](float value, unsigned mark) {
        if ((mark & Marks::kBanned) != 0 || value == -INFINITY) return -INFINITY;
        value = capped(value < 0 ? value * repetition : value / repetition);
        const auto count = static_cast<float>(mark & Marks::kCount);
        return count > 0 ? capped(value - capped(count * frequency + presence)) : value;
      });
    }
  }
  if (row.mask != kNone) apply_mask(job, row, chunk);
}

/// The values among which a token is drawn.
__device__ __forceinline__ Chunk ruled_chunk(const Job& job, const Row& row, int index, Marks& marks) {
  Chunk chunk(job.logits, index);
  apply_rules(job, row, chunk, marks);
  chunk.ban_from(job.choosable);
  return chunk;
}

}  // namespace unspool::gpu::sampling
